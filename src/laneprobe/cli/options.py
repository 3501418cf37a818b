"""The command line's grammar. Values are checked where they are used, all before the program starts."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NoReturn

from laneprobe import __version__
from laneprobe.errors import UsageError
from laneprobe.profiles.names import (
    AUTOTUNE_CHOICES,
    BUILT_IN,
    COUNTERS,
    HEATMAP,
    LOGGERS,
    MEMORY_ANALYSIS,
    PERFORMANCE,
    REPORT_FORMATS,
    SANITIZE,
)
from laneprobe.session.settings import DEFAULT_STEP_LIMIT, DEFAULT_TARGET

if TYPE_CHECKING:
    from laneprobe.run.output import Output

SUBCOMMANDS = ("cc", "check", "cmake", "container", "demo", "diff", "doctor", "omniprobe", "report")

Adder = Callable[..., argparse.Action]

_USAGE = """laneprobe [options] -- COMMAND...
       laneprobe report FILE... [-a NAME...] [-t FORMAT] [-l FILE] [-o FILE] [-v]
       laneprobe diff OLD NEW [-t FORMAT] [-l FILE] [-v]
       laneprobe check FILE... [--no-findings] [--min-line-use 50%%] [--no-faults] [--baseline FILE]
       laneprobe cc -- COMPILER ARGS...
       laneprobe container build|run|definition ...
       laneprobe omniprobe [options] -- COMMAND...
       laneprobe demo
       laneprobe doctor"""
_DIFF = "Compare two saved profiles: two versions of a kernel, or two targets. Lines may have moved or changed."
_CHECK = (
    "Exit with status 1 if a saved profile misses a threshold, is worse than a baseline, or lacks what should have "
    "been measured."
)


class _Parser(argparse.ArgumentParser):
    """A parser that raises `UsageError` in place of exiting."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


class _PrintCmakeFolder(argparse.Action):
    """The action of `--cmake-dir`."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from laneprobe.cli.cmake_folder import cmake_folder

        print(cmake_folder())
        parser.exit()


def parse(name: str, words: Sequence[str]) -> argparse.Namespace:
    if name == "cc":
        return _parse_cc(words)
    if name == "container":
        from laneprobe.cli.container_options import parse_container

        return parse_container(words, _Parser)
    if name in ("cmake", "doctor"):
        return (cmake_parser() if name == "cmake" else doctor_parser()).parse_args(words)
    if name not in ("run", "omniprobe"):
        parsers = {"check": check_parser, "demo": demo_parser, "diff": diff_parser, "report": report_parser}
        return parsers[name]().parse_intermixed_args(words)
    split = words.index("--") if "--" in words else len(words)
    parser = run_parser() if name == "run" else omniprobe_parser()
    options, unknown = parser.parse_known_args(words[:split])
    options.command = list(words[split + 1 :])
    if flags := [word for word in unknown if word.startswith("-") and unknown[0].startswith("-")]:
        parser.error(f"unknown option {flags[0]}")
    if unknown and options.command:
        parser.error(f"unexpected argument {unknown[0]!r} before --")
    if not (options.command or (name == "omniprobe" and options.env_dump and not unknown)):
        example = "laneprobe -a Performance" if name == "run" else "omniprobe -i -a MemoryAnalysis"
        parser.error(f"no program to run: put its command after --, as in {example} -- python app.py")
    return options


def output_of(options: argparse.Namespace, inputs: Iterable[str] = ()) -> "Output":
    """Where the flags of the output group send the report and the profile."""
    from laneprobe.run.output import Output

    files = options.log_location, options.log_format, options.output
    return Output(inputs, *files, options.verbose, options.all, options.by_range)


def _parse_cc(words: Sequence[str]) -> argparse.Namespace:
    parser = cc_parser()
    if "--" not in words[:-1] and not {"-h", "--help"} & set(words[:1]):
        parser.error("no compiler to run: put its command after --, as in laneprobe cc -- hipcc app.hip")
    split = words.index("--") if "--" in words else 1
    options = parser.parse_args(words[:split])
    options.command = list(words[split + 1 :])
    return options


def run_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        "laneprobe",
        _USAGE,
        "Run a Triton, HIP or CUDA program. -a Performance says why each kernel is slow, on which line, and what a fix "
        "would gain. -a Sanitize finds the lines that leave their tensor, race or make the first NaN.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"laneprobe {__version__}")
    parser.add_argument("--cmake-dir", action=_PrintCmakeFolder, nargs=0, help="print the CMake package's folder")
    add = parser.add_argument_group("what to measure").add_argument
    add(
        "-a",
        "--analyzers",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"{', '.join(BUILT_IN)}, in any letter case, or a .py file of your own; implies -i",
    )
    add(
        "-i",
        "--instrumented",
        action="store_true",
        help="count memory accesses, as -a MemoryAnalysis does; without -i or -a, only time dispatches",
    )
    add("--page-size", metavar="BYTES", help="for Heatmap: a power of two, such as 4096, 64K or 2MiB (default 1MiB)")
    add(
        "--autotune",
        choices=AUTOTUNE_CHOICES,
        help="which configurations of @triton.autotune to analyse (default: all for Sanitize, and else the winner)",
    )
    add(
        "--uninitialized",
        action="store_true",
        help=f"also find reads of what torch.empty or hipMalloc gave and nothing wrote; implies -a {SANITIZE}",
    )
    add("--stop-at-fault", action="store_true", help=f"end the program at the first fault; implies -a {SANITIZE}")
    _add_ignore(add, f"; implies -a {SANITIZE}")
    _add_allow_unmeasured(add)
    add = parser.add_argument_group("where to run").add_argument
    _add_engine(add)
    _add_target(add)
    add(
        "--step-limit",
        metavar="N",
        help=f"stop an emulated launch when a wave has run N instructions (default {DEFAULT_STEP_LIMIT:,})",
    )
    add(
        "--sample-blocks",
        metavar="N",
        help="emulate only N blocks of each launch: fast, but counts are estimates and outputs incomplete",
    )
    add = parser.add_argument_group("filters").add_argument
    _add_launch_filters(add)
    _add_range(add)
    add("--start-paused", action="store_true", help="capture nothing until roctxProfilerResume or laneprobe.resume")
    _add_code_filters(add)
    add = _add_output(parser)
    add("--save-arguments", action="store_true", help="keep the whole command line in the profile, secrets and all")
    add("-e", "--env-dump", action="store_true", help="print the variables that are set for the program")
    _add_cache_location(parser.add_argument_group("accepted from Omniprobe command lines").add_argument)
    return parser


def omniprobe_parser() -> argparse.ArgumentParser:
    about = (
        "Run a program with the flags, defaults and reports of AMD's Omniprobe. "
        "A link to laneprobe that is named omniprobe does the same."
    )
    parser = _Parser("laneprobe omniprobe", "laneprobe omniprobe [options] -- COMMAND...", about)
    add, switch = parser.add_argument, argparse.BooleanOptionalAction
    analyzers = f"{', '.join((*COUNTERS, *LOGGERS))}, or a .py file of your own (default {HEATMAP}); needs -i"
    add("-a", "--analyzers", nargs="+", action="extend", metavar="NAME", help=analyzers)
    add("-i", "--instrumented", action=switch, help="run the analyzers; without it, only time dispatches")
    _add_launch_filters(add)
    _add_code_filters(add)
    _add_cache_location(add)
    add(
        "-t", "--log-format", type=str.lower, choices=("csv", "json"), help="csv is text for MemoryAnalysis and Heatmap"
    )
    add("-l", "--log-location", metavar="FILE", help="write the report to a file, or to the console")
    add("-o", "--output", metavar="FILE", help="the file for -t json (default results_DATE_TIME.json)")
    add("-v", "--verbose", action="store_true", help="show clean accesses too")
    add("-e", "--env-dump", action=switch, help="print the variables that a run would set, and run nothing")
    add = parser.add_argument_group("beyond Omniprobe's").add_argument
    _add_engine(add)
    _add_target(add)
    add("--save-profile", metavar="FILE", help="also save the profile, for laneprobe report")
    return parser


def report_parser() -> argparse.ArgumentParser:
    parser = _Parser("laneprobe report", description="Report on profiles that were saved with -o.", allow_abbrev=False)
    parser.add_argument("profiles", metavar="FILE", nargs="*", help="or a folder of raw results; several are merged")
    parser.add_argument(
        "-a",
        "--analyzers",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="only these of the profile's analyzers, or a custom one to run on its trace",
    )
    _add_range(parser.add_argument)
    _add_ignore(parser.add_argument)
    _add_allow_unmeasured(parser.add_argument)
    _add_output(parser)
    return parser


def cc_parser() -> argparse.ArgumentParser:
    about = (
        "Run hipcc, amdclang++ or clang++, and add instrumented kernels for an AMD GPU to what it builds. "
        "Or run nvcc, and have it keep PTX and line information."
    )
    parser = _Parser("laneprobe cc", "laneprobe cc [options] -- COMPILER ARGS...", about, allow_abbrev=False)
    _add_scope(parser.add_argument)
    return parser


def demo_parser() -> argparse.ArgumentParser:
    about = "Analyse a slow kernel and its fix on the emulator. Needs no GPU, PyTorch or Triton."
    parser = _Parser("laneprobe demo", description=about, allow_abbrev=False)
    analyzers = {name.lower(): name for name in (PERFORMANCE, MEMORY_ANALYSIS)}
    parser.add_argument(
        "-a",
        "--analyzer",
        type=lambda name: analyzers.get(name.lower(), name),
        choices=analyzers.values(),
        default=PERFORMANCE,
        help=f"whose report to show (default {PERFORMANCE})",
    )
    _add_target(parser.add_argument)
    _add_output(parser)
    return parser


def doctor_parser() -> argparse.ArgumentParser:
    about = "Say what this machine has, which engines work here, and how to get the others."
    parser = _Parser("laneprobe doctor", description=about)
    parser.add_argument("program", metavar="PROGRAM", nargs="?", help="a HIP binary to check for device ASAN")
    return parser


def cmake_parser() -> argparse.ArgumentParser:
    parser = _Parser("laneprobe cmake", description="Build the libraries that find_package(laneprobe) imports.")
    parser.add_argument("folder", metavar="FOLDER", help="where they go")
    return parser


def _add_engine(add: Adder) -> None:
    meaning = "auto: a GPU if there is one and no --target is given, else the emulator"
    add("--engine", choices=("auto", "emulator", "gpu"), default="auto", help=meaning)


def _add_launch_filters(add: Adder) -> None:
    add("-k", "--kernels", metavar="REGEX", help="only kernels whose name holds a match")
    add(
        "-d",
        "--dispatches",
        metavar="WHICH",
        default="all",
        help="which launches of each kernel: all (default), one at random, or by number, as in 1, 2,5, 1-10, 10- "
        "or 1::100 (every 100th)",
    )


def _add_code_filters(add: Adder) -> None:
    _add_scope(add)
    for axis in "xyz":
        add(f"--filter-{axis}", metavar="N[:M]", help=f"only blocks with this {axis} index, or from N up to but not M")
    add("--library-filter", metavar="FILE", help="JSON with globs; kernels of the libraries under exclude are left out")


def _add_cache_location(add: Adder) -> None:
    meaning = "not needed: Triton's cache is neither read for this nor changed"
    add("-c", "--cache-location", metavar="FOLDER", help=meaning)


def _add_scope(add: Adder) -> None:
    add(
        "--instrumentation-scope",
        dest="scopes",
        action="append",
        metavar="SCOPE",
        help="only these lines: FILE[:N,N:M,...][;FILE...], where N:M leaves M out",
    )
    add(
        "--instrumentation-scope-file",
        dest="scope_files",
        action="append",
        metavar="FILE",
        help="the same from a file, an entry a line, with # comments",
    )


def _add_range(add: Adder) -> None:
    add(
        "--range",
        dest="ranges",
        action="append",
        metavar="REGEX",
        help="only launches in a range (ROCTx, NVTX or laneprobe.range) whose label holds a match",
    )


def _add_ignore(add: Adder, more: str = "") -> None:
    meaning = "accept faults of this kind, such as inf or race,barrier; repeatable"
    add("--ignore", metavar="KIND", action="append", help=meaning + more)


def _add_allow_unmeasured(add: Adder) -> None:
    add("--allow-unmeasured", action="store_true", help=f"exit with 0 though {SANITIZE} did not check the whole run")


def _add_target(add: Adder) -> None:
    add(
        "--target",
        metavar="NAME",
        help="what to emulate: h100, a100, gfx90a, gfx942, gfx950 or a GPU such as mi300x (default: what a HIP or CUDA "
        f"program is built for, and else {DEFAULT_TARGET})",
    )


def _add_output(parser: argparse.ArgumentParser) -> Adder:
    add = parser.add_argument_group("output").add_argument
    add(
        "-t",
        "--log-format",
        type=str.lower,
        choices=REPORT_FORMATS,
        help="default: by the ending of -l; else csv for dispatch times and logs, and text for the rest",
    )
    add(
        "-l",
        "--log-location",
        metavar="FILE",
        default="console",
        help="write the report to a file, or to the console (default)",
    )
    add("--by-range", action="store_true", help="list every range; in JSON and CSV, sums in place of dispatches")
    add("-o", "--output", metavar="FILE", help="also save the profile; here and in -l, {rank} is the job's rank")
    add("--all", action="store_true", help="in text, show every finding in full, and not only the top ones")
    add("-v", "--verbose", action="store_true", help="show clean sites too, and what was instrumented")
    return add


def diff_parser() -> argparse.ArgumentParser:
    parser = _Parser("laneprobe diff", description=_DIFF, allow_abbrev=False)
    add = parser.add_argument
    add("old", metavar="OLD")
    add("new", metavar="NEW")
    _add_matching(parser)
    formats = ("text", "csv", "json")
    add("-t", "--log-format", type=str.lower, choices=formats, help="default: by the ending of -l, or else text")
    add("-l", "--log-location", metavar="FILE", default="console", help="write to a file, and not the console")
    add("-v", "--verbose", action="store_true", help="show what did not change too")
    return parser


def check_parser() -> argparse.ArgumentParser:
    parser = _Parser("laneprobe check", description=_CHECK, allow_abbrev=False)
    add = parser.add_argument
    add("profiles", metavar="FILE", nargs="+", help="each is checked by itself")
    add("--no-findings", action="store_true", help="no finding of Performance matters")
    add("--min-line-use", metavar="PERCENT", help="lines needed over lines used, for every global access; such as 50%%")
    add("--max-conflicts", metavar="N", help="bank conflicts in an average dispatch of every kernel")
    add("--no-faults", action="store_true", help="Sanitize found nothing")
    add("--baseline", metavar="FILE", help="no line is worse, and no kernel slower, than in this profile")
    _add_matching(parser)
    _add_ignore(add)
    add("--ignore-absorbed", action="store_true", help="pass waste that the cache will likely absorb")
    add("--allow-unmeasured", action="store_true", help="pass though some launches or accesses could not be measured")
    return parser


def _add_matching(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--kernels", metavar="REGEX", action="append", help="only kernels whose name holds a match; repeatable")
    add("--rename", metavar="OLD=NEW", action="append", help="these two kernels are one, however they differ")
    add("--tolerance", metavar="PERCENT", help="smaller changes are none (default 2%%)")

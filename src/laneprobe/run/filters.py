"""Parsers for the filters that users type: kernel and range patterns, block ranges, scopes and library lists."""

import codecs
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from laneprobe.errors import UsageError
from laneprobe.measurements.selection import ScopeEntry, Span
from laneprobe.notes import RANGE_FLAG
from laneprobe.session.launch_numbers import launch_numbers

_LARGEST_INDEX = 2**31 - 1
_LARGEST_FILE = 1 << 20
_POSIX_CLASSES = {
    "alpha": "A-Za-z",
    "digit": "0-9",
    "alnum": "A-Za-z0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
    "space": r"\s",
    "punct": r"!-/:-@\[-`{-~",
    "w": r"\w",
    "d": r"\d",
    "s": r"\s",
}


def kernel_pattern(pattern: str, flag: str = "--kernels") -> str:
    """An ECMAScript regular expression in Python's syntax, which differs in named groups and named classes."""
    translated = re.sub(r"\[:(\w+):\]", lambda name: _POSIX_CLASSES.get(name[1], name[0]), pattern)
    translated = re.sub(r"\\k<(\w+)>", r"(?P=\1)", re.sub(r"\(\?<(?=\w)", "(?P<", translated))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            re.compile(translated)
    except (re.error, Warning, OverflowError, RecursionError) as error:
        raise UsageError(f"{flag} {pattern!r} is not a regular expression: {error}") from None
    return translated


def kernel_patterns(given: str | Iterable[str] | None) -> tuple[str, ...]:
    return tuple(map(kernel_pattern, [given] if isinstance(given, str) else given or ()))


def range_patterns(given: Sequence[str]) -> tuple[str, ...]:
    if "" in given:
        raise UsageError(f"{RANGE_FLAG} needs a pattern; give . for every range")
    return tuple(kernel_pattern(pattern, RANGE_FLAG) for pattern in given)


def dispatch_choice(given: str) -> str:
    """A value of `--dispatches` once it is checked, without the brackets and the spaces that a list may have."""
    choice = re.sub(r"\s*([,:-])\s*", r"\1", re.sub(r"^\[(.*)\]$", r"\1", given.strip())).strip()
    launch_numbers(choice)
    return choice


def block_spans(given: Sequence[int | str | None], may_be_empty: bool = False) -> tuple[Span | None, ...]:
    """The block indexes to measure along x, y and z. None means all."""
    return tuple(
        None if value is None else _span(str(value), f"--filter-{axis} {str(value)!r}", 0, may_be_empty)
        for axis, value in zip("xyz", given, strict=True)
    )


def scope(scopes: Sequence[str] | None, files: Sequence[str] | None) -> tuple[ScopeEntry, ...] | None:
    """The source lines to instrument. Omniprobe's variables stand for what is not given."""
    entries = [entry for text in scopes or _variable("INSTRUMENTATION_SCOPE") for entry in _flag_entries(text)]
    entries += [entry for path in files or _variable("INSTRUMENTATION_SCOPE_FILE") for entry in _file_entries(path)]
    return tuple(dict.fromkeys(entries)) or None


def spelled(span: Span) -> str:
    return str(span[0]) if span[1] == span[0] + 1 else f"{span[0]}:{span[1]}"


def spelled_entry(entry: ScopeEntry) -> str:
    return entry.path + ":" * bool(entry.lines) + ",".join(map(spelled, entry.lines))


def excluded_libraries(path: str | None) -> tuple[str, ...]:
    """The globs under `exclude`. The other lists add libraries that Omniprobe would overlook; laneprobe sees all."""
    if path is None:
        return ()
    text = _read_text(path, "library filter")
    try:
        lists = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the library filter {path} is not JSON: {error}") from None
    if not isinstance(lists, dict):
        raise UsageError(f"the library filter {path} must hold a JSON object")
    for name, globs in lists.items():
        if name not in ("include", "include_with_deps", "exclude"):
            raise UsageError(
                f"the library filter {path} has the key {name!r}; use include, include_with_deps or exclude"
            )
        if not isinstance(globs, list) or not all(isinstance(glob, str) for glob in globs):
            raise UsageError(f"{name} in the library filter {path} must be a list of patterns")
    _check_is_path("".join(lists.get("exclude", ())), f"the library filter {path}")
    return tuple(map(_anchored, lists.get("exclude", ())))


def _check_is_path(text: str, where: str) -> None:
    if character := re.search("[\0\ud800-\udc7f\udd00-\udfff]", text):
        raise UsageError(f"{where}: no path can hold the character {character[0]!r}")


def _anchored(glob: str) -> str:
    return os.path.abspath(glob) if glob.startswith(("./", "../")) else os.path.expanduser(glob)


def _variable(name: str) -> list[str]:
    return [os.environ[name]] if os.environ.get(name, "").strip() else []


def _span(text: str, where: str, least: int, may_be_empty: bool = False) -> Span:
    parts = re.fullmatch(r"\s*([0-9]{1,10})\s*(?::\s*([0-9]{1,10})\s*)?", text)
    if parts is None:
        raise UsageError(f"{where}: expected a number N or a range N:M, not {text.strip()!r}")
    start = int(parts[1])
    stop = int(parts[2] or start + 1)
    if not least <= start <= _LARGEST_INDEX:
        raise UsageError(f"{where}: {start} is out of range, since they count from {least}")
    if stop < start or (stop == start and not may_be_empty):
        raise UsageError(f"{where}: the range {start}:{stop} is empty, since N:M leaves M out")
    return start, min(stop, _LARGEST_INDEX + 1)


def _flag_entries(text: str) -> list[ScopeEntry]:
    entries = list(_entries(text, f"scope {text!r}"))
    if not entries:
        raise UsageError(f"the scope {text!r} is empty; give FILE, FILE:N or FILE:N:M")
    return entries


def _file_entries(path: str) -> list[ScopeEntry]:
    entries: list[ScopeEntry] = []
    for number, line in enumerate(_read_text(path, "scope file").splitlines(), 1):
        entries += _entries(re.sub(r"(^|\s)#.*", "", line), f"scope file {path}, line {number}")
    if not entries:
        raise UsageError(f"the scope file {path} holds no entry")
    return entries


def _entries(text: str, where: str) -> Iterator[ScopeEntry]:
    _check_is_path(text, where)
    for entry in filter(None, map(str.strip, text.split(";"))):
        path, colon, specs = (part.strip() for part in entry.partition(":"))
        lines = tuple(_span(spec, where, least=1) for spec in specs.split(",")) if colon else ()
        yield ScopeEntry(os.path.normpath(os.path.expanduser(path)) if path else "", lines)


def _read_text(path: str, what: str) -> str:
    """A file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}") from None
    if len(data) > _LARGEST_FILE:
        raise UsageError(f"the {what} {path} is larger than 1 MiB")
    try:
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8")
    except UnicodeDecodeError as error:
        raise UsageError(f"the {what} {path} is not UTF-8 text (byte {error.start})") from None
    if "\0" in text:
        raise UsageError(f"the {what} {path} is not UTF-8 text")
    # Files joined with `cat` have a mark in the middle too, and old Windows tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")

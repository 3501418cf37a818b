"""What the manual points at is there: pages, headings, files and options."""

import re
import subprocess

import pytest
from pages import PAGES, anchors, blocks, command_lines, holds, prose, spans
from support import PYTHON, ROOT

from laneprobe.cli.options import SUBCOMMANDS, parse
from laneprobe.errors import UsageError

FOLDERS = ".ci", ".github", "benchmarks", "containers", "docs", "examples", "scripts", "src", "tests", "workloads"
PATHS = [
    f"/{path.relative_to(ROOT)}"
    for path in (*ROOT.iterdir(), *(path for folder in FOLDERS for path in (ROOT / folder).rglob("*")))
]
SOURCE_FILE = re.compile(r"[\w-]+\.(py|c|h|cu|hip|js|sh|md|toml|cmake|pth|yaml|yml)")
NOT_OURS = {"add.py", "vector_add.py", "FILE.py", "lib/asan", "read/write"}
NOT_OURS |= {f"./containers/{name}.sh" for name in ("build-container", "run-container", "triton_install")}


def faults_of(check):
    return [f"{PAGES[page].name}: {fault}" for page in PAGES for fault in check(page)]


def test_links_lead_to_a_file_and_a_heading():
    def broken(page):
        for link in re.findall(r"\]\(([^)]+)\)", prose(page)):
            file, _, anchor = link.partition("#")
            path = PAGES[page].parent / (file or PAGES[page].name)
            if not path.exists() or (anchor and anchor not in anchors(path.stem)):
                yield link

    assert faults_of(broken) == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"\(docs/([\w-]+)\.md\)", prose("README").partition("\n## Manual")[2])
    assert sorted(listed) == sorted(PAGES.keys() - {"README"})


def test_the_paths_that_pages_name_exist():
    """A path may lack its start, as `engines/amd` does."""

    def missing(page):
        made = {block.marked("file") for block in blocks(page)}
        scripts = [block.text for block in blocks(page) if block.language == "sh"]
        in_commands = re.findall(rf"(?<![\w/.-])(?:{'|'.join(FOLDERS)})/[\w./-]+", " ".join(scripts + spans(page)))
        for word in {*in_commands, *spans(page)} - made - NOT_OURS:
            is_path = SOURCE_FILE.fullmatch(word) or re.fullmatch(r"[a-z.][\w.-]*(/[\w.-]+)+", word)
            if is_path and not any(path.endswith(f"/{word.rstrip('/')}") for path in PATHS):
                yield word

    assert faults_of(missing) == []


def test_excerpts_are_in_their_files():
    def changed(page):
        for block in blocks(page):
            if (name := block.marked("part of")) and not holds((ROOT / name).read_text(), block.text):
                yield name

    assert faults_of(changed) == []


def refusal(words):
    name = words[0] if words[0] in SUBCOMMANDS else "run"
    try:
        parse(name, words[name != "run" :])
    except UsageError as error:
        return str(error)
    except SystemExit as exit:
        return exit.code


def test_command_lines_parse_whether_or_not_they_can_run_here():
    """In prose, only those that are whole: they name a program after `--`."""

    def refused(page):
        scripts = [block.text for block in blocks(page) if block.language == "sh" and block.mark != "synopsis"]
        for script in scripts + [span for span in spans(page) if " -- " in span and "[options]" not in span]:
            yield from (f"{words}: {why}" for words in command_lines(script) if (why := refusal(words)))

    assert faults_of(refused) == []


@pytest.mark.parametrize("script", ["srun laneprobe -x -- a", "a && laneprobe container run -- laneprobe diff a > b"])
def test_a_wrong_command_line_is_noticed(script):
    assert any(map(refusal, command_lines(script)))


def test_the_options_are_those_of_the_parsers():
    made = subprocess.run([PYTHON, ROOT / "scripts" / "list_options.py"], capture_output=True, text=True, check=True)
    assert PAGES["options"].read_text() == made.stdout, "run: python scripts/list_options.py > docs/options.md"
    assert {f"laneprobe-{name}" for name in SUBCOMMANDS} <= set(anchors("options"))

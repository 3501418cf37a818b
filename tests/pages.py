"""Reads the manual's pages. docs/development.md says what the comment before a block means."""

import re
import shlex
import textwrap
from dataclasses import dataclass

from support import ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
_BLOCK = re.compile(
    r"^(?:<!-- (?P<mark>[^\n]*) -->\n\n?)?"
    r"(?:```(?P<language>\w*)\n(?P<fenced>.*?)^```$|(?<=\n\n)(?P<indented>(?:    [^\n]*\n)+))",
    re.MULTILINE | re.DOTALL,
)
_MARK = re.compile(r"|needs (nvidia|amd|containers|network|slurm)|synopsis|exits \d+|file \S+|part of \S+")


@dataclass
class Block:
    place: str
    language: str
    text: str
    mark: str
    shown: str = ""
    """The output that the page gives for it."""

    def marked(self, word):
        """What follows that word in its comment, or None."""
        return self.mark.removeprefix(word).strip() if self.mark.startswith(word) else None


def blocks(page):
    text, found = PAGES[page].read_text(), []
    for match in _BLOCK.finditer(text):
        place = f"{PAGES[page].name}:{len(text[: match.start()].splitlines()) + 1}"
        language, mark = "sh" if match["indented"] else match["language"], match["mark"] or ""
        assert _MARK.fullmatch(mark), f"{place}: unknown mark {mark!r}"
        if language:
            found.append(Block(place, language, match["fenced"] or textwrap.dedent(match["indented"]), mark))
        else:
            assert found and not found[-1].shown and not mark, f"{place}: output with nothing that prints it"
            found[-1].shown = match["fenced"]
    return found


def prose(page):
    return _BLOCK.sub("", PAGES[page].read_text())


def spans(page):
    return [span.replace("\n", " ").replace("\\|", "|") for span in re.findall(r"`([^`]+)`", prose(page))]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def command_lines(script):
    """The arguments of each laneprobe command in it, also of one that another starts."""
    for line in script.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for at in (at for at, word in enumerate(words) if word == "laneprobe" and "pip" not in words[:at]):
            yield words[at + 1 : next((end for end in range(at, len(words)) if words[end] in ("&&", "|", ">")), None)]


def holds(whole, part):
    """Whether the part's words are in the whole, however lines are broken. `...` stands for any text."""
    at, whole = 0, f" {' '.join(whole.split())} "
    for piece in " ".join(["", *part.split(), ""]).split("..."):
        if (at := whole.find(piece, at)) < 0:
            return False
        at += len(piece.rstrip())
    return True

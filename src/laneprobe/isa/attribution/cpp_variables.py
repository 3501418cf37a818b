"""The variable that a C++ access, argument or pointer starts from, read from the source's text.

Macros are not expanded. Each function gives None where the text leaves a doubt.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from laneprobe.isa.attribution.cpp import code_of, end_of_postfixes, text_of
from laneprobe.measurements.sites import Frame

_NAME = re.compile(r"(?<![\w.])(?<!->)[A-Za-z_]\w*")
_OPERATOR = re.compile(r"\s*(=(?!=)|(?:[-+*/%&|^]|<<|>>)=|\+\+|--)")
_ROOT = re.compile(r"(?:[\s&]|\([\w\s:<>,]*[*&]\s*\)|\w+_cast\s*<[^()]*>|\()*([A-Za-z_]\w*)(?![\w(])[^?]*")
_ATOMIC = re.compile(r"\w*[aA]tomic\w*")
_CALL = re.compile(r"\w+\s*(?:<[^();]*>)?\s*\(")
_SHARED = re.compile(r"[^;{}]*\b__shared__\b[^;]*")
_DECLARATION_HEAD = re.compile(r"(?!(?:return|else|do|if|for|while)\b)([\w:<> ]*[\w>])(?:[\w\s,]*,)?")
_SIZES = {"char": 1, "short": 2, "long": 8, "double": 8, "float": 4, "int": 4, "int32_t": 4, "uint32_t": 4}
"""The first that a type has counts, as in `short int`."""


class Declaration(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """Empty unless the lengths are numbers or constants of the file."""
    element_size: int
    """0 for all but the plainest types."""


class Subject(NamedTuple):
    """The variable that the accesses at one column start from."""

    name: str
    reads: bool
    """The reads at that column are of it too, and not only the writes."""


def subject_at(frame: Frame) -> Subject | None:
    """Compilers give a load the column of its variable or member, and a store that of its operator."""
    return _subjects(code_of(frame.file), frame.line).get(frame.column)


def assigned_on_line(frame: Frame) -> set[str]:
    """The variables whose elements the frame's line assigns to."""
    text = _from_line(code_of(frame.file), frame.line).partition("\n")[0]
    indexed = (name for name in _NAME.finditer(text) if text.startswith("[", name.end()))
    return {name[0] for name in indexed if _OPERATOR.match(text, end_of_postfixes(text, name.end()))}


@lru_cache(maxsize=4096)
def _subjects(code: str, line: int) -> dict[int, Subject]:
    text, found = _from_line(code, line).partition("\n")[0], {}
    for name in _NAME.finditer(text):
        end = end_of_postfixes(text, name.end())
        if text[name.end() :].lstrip().startswith("("):
            continue
        members = re.finditer(r"(?<=[.>])\w", _outside_brackets(text[name.start() : end]))
        for start in (name.start(), *(name.start() + member.start() for member in members)):
            found[start + 1] = Subject(name[0], reads=True)
        if operator := _OPERATOR.match(text, end):
            found[operator.start(1) + 1] = Subject(name[0], reads=operator[1] != "=")
        elif text[: name.start()].endswith(("++", "--")):
            found[name.start() - 1] = Subject(name[0], reads=True)
    return found


def atomic_subject(frame: Frame) -> str | None:
    """The variable that the atomic function which is called there updates."""
    return argument_root(frame, 0) if _ATOMIC.match(_from(frame)) else None


def argument_root(call: Frame, position: int) -> str | None:
    """The variable that an argument points into."""
    text = _from(call).partition(";")[0]
    if not (start := _CALL.match(text)):
        return None
    arguments = _outside_brackets(text[start.end() :]).partition(")")[0].split(",")
    if position >= len(arguments):
        return None
    at = start.end() + sum(len(earlier) + 1 for earlier in arguments[:position])
    return _root(text[at : at + len(arguments[position])])


def initial_root(file: str, line: int, pointer: str) -> str | None:
    """The variable that a pointer which is declared on this line starts in."""
    text = _from_line(code_of(file), line).partition("\n")[0]
    found = re.search(rf"\b{pointer}\s*=(?!=)", text)
    if not found or ";" not in (rest := text[found.end() :]):
        return None
    return _root(rest[: len(re.split("[,;]", _outside_brackets(rest))[0])])


def may_be_redirected(file: str, line: int, pointer: str, is_initialized: bool) -> bool:
    """Whether a pointer that is declared on this line may later be set to point into something else."""
    change = rf"\b{pointer}\s*=(?!=)|[sS]wap\w*\s*\([^;]*\b{pointer}\b|&\s*{pointer}\b(?!\s*\[)"
    return len(re.findall(change, _rest_of_function(file, line))) > is_initialized


def names_in_function(file: str, line: int) -> set[str]:
    """All that the function which starts on this line mentions, and perhaps more."""
    return set(_NAME.findall(_rest_of_function(file, line)))


def _rest_of_function(file: str, line: int) -> str:
    """Up to the next brace that starts a line."""
    return _from_line(code_of(file), line).partition("\n}")[0]


def is_declared_shared(file: str, line: int, name: str) -> bool:
    """Whether a variable is `__shared__` and has a size of its own."""
    return any(first <= line <= last and name in names for first, last, names in _shared(code_of(file, True)))


@lru_cache(maxsize=64)
def _shared(code: str) -> list[tuple[int, int, set[str]]]:
    statements = (found for found in _SHARED.finditer(code) if "extern" not in found[0]) if "__shared__" in code else ()
    return [
        (
            code.count("\n", 0, found.start()) + 1,
            code.count("\n", 0, found.end()) + 1,
            set(_NAME.findall(_outside_brackets(found[0]))),
        )
        for found in statements
    ]


def declaration_of(frame: Frame, name: str) -> Declaration | None:
    """The last declaration of an array with this name before the frame."""
    code = code_of(frame.file)
    code = code[: len(code) - len(_from_line(code, frame.line + 1))]
    for found in reversed(list(re.finditer(rf"\b{name}\s*((?:\[[^][]*\]\s*)+)", code))):
        start = max(code.rfind(mark, 0, found.start()) for mark in ";{}") + 1
        if head := _DECLARATION_HEAD.fullmatch(_outside_brackets(code[start : found.start()]).strip()):
            lengths = [_constant(frame.file, length.strip()) for length in re.findall(r"\[(.*?)\]", found[1])]
            sizes = (size for word, size in _SIZES.items() if word in head[1].split())
            return Declaration(name, tuple(lengths) if all(lengths) else (), next(sizes, 0))
    return None


def _constant(file: str, text: str) -> int:
    """0 if it is not known."""
    if text.isdecimal() or not text.isidentifier():
        return int(text) if text.isdecimal() else 0
    pattern = rf"(?:#\s*define\s+{text}\s+\(?|\bconst[\w\s]+\b{text}\s*=\s*)(\d+)\)?\s*(?:;|//|$)"
    values = set(re.findall(pattern, text_of(file), re.MULTILINE))
    return int(values.pop()) if len(values) == 1 else 0


def _root(expression: str) -> str | None:
    return found[1] if (found := _ROOT.fullmatch(expression)) else None


def _from_line(code: str, line: int) -> str:
    return "".join(code.split("\n", line - 1)[line - 1 :]) if line else ""


def _from(frame: Frame) -> str:
    return _from_line(code_of(frame.file), frame.line)[frame.column - 1 :] if frame.column else ""


def _outside_brackets(text: str) -> str:
    """The text with spaces in place of each pair of brackets and what it holds."""
    while (blanked := re.sub(r"\([^][()]*\)|\[[^][()]*\]", lambda found: " " * len(found[0]), text)) != text:
        text = blanked
    return text

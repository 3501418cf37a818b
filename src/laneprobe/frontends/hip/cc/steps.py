"""The steps that clang's driver runs, as it prints them under -### and logs them under CC_PRINT_OPTIONS."""

import os
import re
from collections.abc import Sequence

Step = list[str]

_WORD = r'"((?:[^"\\]|\\.)*)"'
_STOPS_EARLY = {"--lto-emit-asm", "--lto-emit-llvm", "-plugin-opt=emit-llvm"}
LINKERS = ("lld", "ld.lld")


def read_steps(text: str) -> list[Step]:
    """A step starts its line with a space, and has each word in quotes."""
    lines = re.findall(rf"^(?: {_WORD.replace('(', '(?:', 1)})+", text, re.MULTILINE | re.DOTALL)
    return [[re.sub(r'\\(["\\$])', r"\1", word) for word in re.findall(_WORD, line, re.DOTALL)] for line in lines]


def value_of(step: Sequence[str], flag: str) -> str | None:
    return next((step[at + 1] for at in reversed(range(len(step) - 1)) if step[at] == flag), None)


def is_for_device(step: Step) -> bool:
    """Whether it compiles or assembles for an AMD GPU."""
    return step[1:2] in (["-cc1"], ["-cc1as"]) and (value_of(step, "-triple") or "").startswith("amdgcn")


def has_lines(step: Step) -> bool:
    """Clang also tracks places for its remarks, and writes none of those out."""
    return any(word.startswith("-debug-info-kind=") and "directives" not in word for word in step)


def compiles_without_lines(step: Step) -> bool:
    return is_for_device(step) and step[1] == "-cc1" and not has_lines(step)


def may_link_for_device(step: Step) -> bool:
    name = os.path.basename(step[0])
    return "linker-wrapper" in name or (name.startswith(LINKERS) and "elf64_amdgpu" in step)


def is_device_link(words: Sequence[str]) -> bool:
    """Whether lld makes a code object of these arguments."""
    is_ours = "elf64_amdgpu" in words or any(word.startswith("-plugin-opt=mcpu=gfx") for word in words)
    return is_ours and "-shared" in words and _STOPS_EARLY.isdisjoint(words)


def source_step(steps: Sequence[Step], product: str) -> Step | None:
    """The step that generated the code of this object. With -save-temps, an assembler stands between them."""
    step = next((step for step in reversed(steps) if is_for_device(step) and value_of(step, "-o") == product), None)
    return source_step(steps, step[-1]) if step and step[1] == "-cc1as" else step

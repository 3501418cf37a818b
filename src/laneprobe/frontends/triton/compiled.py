"""Facts about one of Triton's compiled kernels that both engines need."""

import os
import re
from collections.abc import Mapping
from typing import Any

from laneprobe.engines.locations import CallerPaths
from laneprobe.measurements.sites import Frame

_NODE = re.compile(r"^!(\d+) = (?:distinct )?!DI(\w+)\((.*)\)$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): (?:"([^"]*)"|!?(\w+))')
_LONGEST_VALUE = 60


def specialization(kernel: Any) -> dict[str, str]:
    """The constexprs that the kernel declares, and its number of warps."""
    parameters = getattr(getattr(kernel.src, "fn", None), "params", ())
    constants = getattr(kernel.src, "constants", {})
    values = {p.name: constants[(p.num,)] for p in parameters if p.is_constexpr and (p.num,) in constants}
    values["num_warps"] = kernel.metadata.num_warps
    return {name: str(getattr(value, "value", value))[:_LONGEST_VALUE] for name, value in values.items()}


def caller_paths(stages: Mapping[str, Any]) -> CallerPaths:
    """Assembly comments name a caller's file by base name alone. The LLVM IR's debug records have its folder."""
    nodes = {
        number: (kind, {name: text or plain for name, text, plain in _FIELD.findall(fields)})
        for number, kind, fields in _NODE.findall(stages.get("llir", ""))
    }
    paths = {}
    for kind, fields in nodes.values():
        scope = nodes.get(fields.get("scope", ""))
        if kind == "Location" and scope and (file := nodes.get(scope[1].get("file", ""))):
            path = os.path.normpath(os.path.join(*(_unescape(file[1][part]) for part in ("directory", "filename"))))
            paths[Frame(os.path.basename(path), int(fields["line"]), int(fields.get("column", 0)))] = path
    return paths


def _unescape(text: str) -> str:
    escapes = re.compile(rb"\\([0-9A-F]{2}|\\)")
    return os.fsdecode(
        escapes.sub(lambda code: code[1] if code[1] == b"\\" else bytes([int(code[1], 16)]), text.encode())
    )

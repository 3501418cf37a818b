"""The Python stacks of operations: which frames `c/python.h` keeps, and which of those is the user's."""

import os
import sys
import sysconfig
import time
import traceback
from collections.abc import Sequence
from enum import IntEnum
from itertools import islice
from pathlib import Path
from types import CodeType

import torch

from laneprobe.frontends.torch import origins
from laneprobe.measurements.operation_faults import CallStack
from laneprobe.measurements.sites import Frame, Location

_OWN = str(Path(__file__).parents[3]) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep
_INSTALLED = _TORCH, *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "scripts"))
PRINTING, CHECKPOINT = _TORCH + "_tensor_str.py", _TORCH + os.path.join("utils", "checkpoint.py")
SCALER = _TORCH + os.path.join("amp", "grad_scaler.py")
_TRACER = _TORCH + os.path.join("_dynamo", "convert_frame.py")
_PLUMBING = tuple(_TORCH + file for file in ("_ops.py", "overrides.py", "utils/_device.py", "utils/_contextlib.py"))

_HAS_COLUMNS = sys.version_info >= (3, 11)

_codes: dict[int, CodeType] = {}
"""By address. The observer needs them to stay alive."""
_first_seen: dict[str, int] = {}


class Role(IntEnum):
    HIDDEN = 0
    OF_TORCH = 1
    """Kept if it is the innermost."""
    OF_LIBRARY = 2
    """Kept if it is the innermost outside PyTorch."""
    KEPT = 3
    ENGINE = 4
    """It starts a backward pass, so the frames around it say nothing of an operation."""
    COMPILER = 5
    """The operation is the compiler's own, and is not checked."""


def role_of(code: CodeType) -> Role:
    _codes[id(code)], file = code, code.co_filename
    _first_seen.setdefault(file, time.time_ns())
    if file.startswith((_OWN, "<frozen", "<eval_with_key>", *_PLUMBING)):
        return Role.HIDDEN
    if not file.startswith(_TORCH):
        return Role.KEPT if _is_users(file) or origins.is_generated(file) else Role.OF_LIBRARY
    if code.co_name == "_engine_run_backward":
        return Role.ENGINE
    # Inductor's file of that name also has wrappers that run the compiled code.
    if file == _TRACER or code.co_name.startswith("compile_fx"):
        return Role.COMPILER
    return Role.KEPT if file in (PRINTING, CHECKPOINT) else Role.OF_TORCH


def _is_users(file: str) -> bool:
    is_library = f"-packages{os.sep}" in file or file.startswith(_INSTALLED)
    return not (is_library or origins.is_generated(file))


def first_seen_ns(file: str) -> int:
    """When a file's code first called an operation, or 0 if it never has."""
    return _first_seen.get(file, 0)


def passes_through(stack: Sequence[int], file: str) -> bool:
    return any(_codes[code].co_filename == file for code in stack[::2])


def _position(code: CodeType, instruction: int) -> tuple[int, int]:
    if sys.version_info < (3, 11):
        return instruction, 0
    line, _, column, _ = next(islice(code.co_positions(), instruction // 2, None))
    return line or 0, 0 if column is None else column + 1


def call_stack(stack: Sequence[int]) -> CallStack:
    """From pairs of a code object and an instruction. A line of `torch.compile`'s code gives way to the model's."""
    frames, is_compiled = list[Frame](), False
    for code, instruction in zip(stack[::2], stack[1::2], strict=True):
        file, (line, column) = _codes[code].co_filename, _position(_codes[code], instruction)
        # The code that calls a compiled graph has no columns, and only the line at which the graph starts.
        calls_graph = is_compiled and _HAS_COLUMNS and not column
        if origins.is_generated(file):
            # For CUDA graphs, a generated program calls parts of itself.
            if not is_compiled:
                frames, is_compiled = [Frame(*source)] if (source := origins.line_of_call(file, line)) else [], True
        elif not (calls_graph or (frames and file.startswith(_TORCH))):
            frames.append(Frame(file if file.startswith("<") else os.path.abspath(file), line, column))
    return CallStack(tuple(frames), next((at for at, frame in enumerate(frames) if _is_users(frame.file)), None))


def current_location() -> Location:
    """The user's line that is running in this thread, if any is."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()) if role_of(frame.f_code) == Role.KEPT)
    has_columns = sys.version_info >= (3, 11)
    pairs = ((id(frame.f_code), frame.f_lasti if has_columns else frame.f_lineno) for frame in frames)
    stack = call_stack([number for pair in pairs for number in pair])
    return Location(() if stack.user_depth is None else (stack.frames[stack.user_depth],))

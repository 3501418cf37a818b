"""What `torch.compile` made each kernel from: PyTorch's operations, and the lines of the model.

A generated program names a kernel's graph nodes in the comment above it, and a compiled graph keeps a listing of its
nodes with their source lines. Both are stored in PyTorch's caches, so a cached compilation has them too.
"""

import linecache
import os
import re
from collections import Counter
from pathlib import PurePath
from typing import NamedTuple

from laneprobe.profiles.records import Origin, SourceFrame

_COMMENT = re.compile(r"Source Nodes: \[(.*?)\], Original ATen: \[(.*?)\]")
_NODE = re.compile(r"#\s+%(\w+) : .*? = call_function\[target=([^\]]*)\]")
_LISTED = re.compile(
    r"^ *(?:#.*?(?:File: (.+?):(\d+) in \S+, code: (.*)|(No stacktrace))|(\w+)(?::.*?)? = )", re.MULTILINE
)
_ONLY_INDEXES = re.compile(r"\.(view|reshape|expand|permute|(un)?squeeze|slice|select|alias|convert_element_type)\.")
_IN_TORCH = re.compile(r"-packages/torch/")
_GENERATED = re.compile(r"/(\w\w)/c\1[a-z2-7]{49}\.py$")
_CALL = re.compile(r"^ +(?:\w+ = )?(?:extern_kernels|torch\.ops\.\w+|aten)\.(?:bias_)?(\w+)[.(]")
_RESULT = re.compile(r"(?:^ +|out=(?:reinterpret_tensor\()?)buf(\d+)")
_LISTED_CALL = re.compile(r"^ *(\w+)(?::.*?)? = torch\.ops\.\w+\.(\w+)\.", re.MULTILINE)
_MOST_LINES = 8


class _GeneratedKernel(NamedTuple):
    origin: Origin
    graph: str
    """The key of the program that defines it."""
    nodes: dict[str, str]
    """The operation of each of its nodes, by name."""


_kernels: dict[str, _GeneratedKernel] = {}
"""By the text of the kernel's module."""
_listings: dict[str, dict[str, tuple[str, int, str]]] = {}
"""The file, the line and the code of each node, by the key of its graph."""
_calls: dict[str, list[tuple[str, str]]] = {}
"""Likewise, the name and the operator of each node, in order."""


def note_kernel(source: str, file: str, line: int) -> None:
    """Reads the comment above a kernel that a generated program defines at this line."""
    nodes: dict[str, str] = {}
    while text := linecache.getline(file, line := line - 1).strip():
        nodes |= _NODE.findall(text)
        if found := _COMMENT.search(text):
            names, operations = (tuple(filter(None, names.split(", "))) for names in found.groups())
            _kernels[source] = _GeneratedKernel(Origin(operations, names), PurePath(file).stem, nodes)
            return


def note_graph(key: str, listing: str) -> None:
    """Reads a graph's listing, in which a comment gives the source of the nodes below it."""
    sources, source = _listings.setdefault(key, {}), None
    _calls[key] = _LISTED_CALL.findall(listing)
    for file, line, code, _, node in _LISTED.findall(listing):
        if not node:
            source = (file, int(line), code.strip()) if file and not _IN_TORCH.search(file) else None
        elif source:
            sources.setdefault(node, source)


def origin_of(function_source: str) -> Origin | None:
    text = function_source.strip()
    kernel = next((kernel for source, kernel in reversed(list(_kernels.items())) if text and text in source), None)
    if kernel is None:
        return None
    sources, work = _listings.get(kernel.graph, {}), Counter[tuple[str, int, str]]()
    # The nodes were read upwards, so among equals the line that makes the kernel's result comes first.
    for node, operation in kernel.nodes.items():
        if node in sources:
            work[sources[node]] += not _ONLY_INDEXES.search(operation)
    lines = filter(None, (_as_it_is_now(*source) for source, _ in work.most_common(_MOST_LINES)))
    return kernel.origin._replace(lines=tuple(lines))


def is_generated(file: str) -> bool:
    """Whether a file is a program that `torch.compile` generated."""
    return bool(_GENERATED.search(file))


def line_of_call(file: str, line: int) -> SourceFrame | None:
    """The model's line for a library call of a generated program, if that can be told.

    The program may call an operator in another order than its graph, but it numbers the results in the graph's.
    """
    lines, graph = linecache.getlines(file), PurePath(file).stem
    calls = {number: found[1] for number, text in enumerate(lines, 1) if (found := _CALL.match(text))}
    results = {number: _RESULT.search(lines[number - 1]) for number in calls if calls[number] == calls.get(line)}
    sources = [_listings[graph].get(node) for node, operator in _calls.get(graph, ()) if operator == calls.get(line)]
    buffers = {number: int(found[1]) for number, found in results.items() if found}
    if line in buffers and len(sources) == len(results) == len(buffers):
        sources = [sources[sorted(buffers, key=buffers.__getitem__).index(line)]]
    return _as_it_is_now(*sources[0]) if len(set(sources)) == 1 and sources[0] else None


def _as_it_is_now(file: str, line: int, code: str) -> SourceFrame | None:
    """A cached graph names the line that the code was on when it was first compiled."""
    alike = [at for at, text in enumerate(linecache.getlines(file), 1) if code and text.strip() == code]
    if not alike and code and os.path.isfile(file):
        return None
    return SourceFrame(file, min(alike, key=lambda at: abs(at - line), default=line), 0)

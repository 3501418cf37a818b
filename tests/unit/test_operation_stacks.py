"""The lines that are shown for one of PyTorch's operations."""

import sys

from laneprobe.frontends.torch import origins
from laneprobe.frontends.torch.values import stacks

GENERATED = f"/cache/ab/cab{'x' * 49}.py"
PROGRAM = "def partition(operation):\n    return operation()\ndef call(operation):\n    return partition(operation)\n"


def test_a_library_call_in_a_part_of_a_compiled_graph_has_the_models_line(monkeypatch):
    monkeypatch.setattr(origins, "line_of_call", lambda file, line: ("/model.py", 7, 0) if line == 2 else None)
    exec(compile(PROGRAM, GENERATED, "exec"), program := {})

    def operation():
        frames = list(map(sys._getframe, (1, 2, 3)))
        assert {stacks.role_of(frame.f_code) for frame in frames} == {stacks.Role.KEPT}
        where = "f_lasti" if sys.version_info >= (3, 11) else "f_lineno"
        return stacks.call_stack([number for frame in frames for number in (id(frame.f_code), getattr(frame, where))])

    stack = program["call"](operation)
    assert [frame.file for frame in stack.frames] == ["/model.py", __file__]
    assert stack.frames[stack.user_depth].line == 7

"""What Sanitize must say of programs/arrays.cu, on any engine."""

import re

from support import PROGRAMS

SOURCE = PROGRAMS / "arrays.cu"
_KERNELS = 7


def check_arrays(records):
    """The first round of launches is right, and the second has the marked faults."""
    launches = [record for record in records if record["dispatch_id"]]
    assert [record["incomplete"] for record in launches] == [None] * 2 * _KERNELS
    assert [record["faults"] for record in launches[:_KERNELS]] == [[]] * _KERNELS
    lines = enumerate(SOURCE.read_text().splitlines(), 1)
    marks = {number: words for number, line in lines if (words := line.partition("// fault: ")[2])}
    faults = [fault for record in launches for fault in record["faults"]]
    assert {(fault["line"], fault["kind"]) for fault in faults} == {(line, "out-of-bounds") for line in marks}
    for fault in faults:
        message = re.sub(r"\([\w-]+, shape", "(shape", fault["message"])
        assert f" {marks[fault['line']]} in {'local' if 'shape [70]' in message else 'shared'} memory;" in message

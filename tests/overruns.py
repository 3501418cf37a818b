"""What Sanitize must say of programs/arrays.cu and programs/copies.cpp, on any engine."""

import re

from support import PROGRAMS

SOURCE, COPIES = PROGRAMS / "arrays.cu", PROGRAMS / "copies.cpp"
_KERNELS = 8


def marks_in(source):
    lines = enumerate(source.read_text().splitlines(), 1)
    return {number: words for number, line in lines if (words := line.partition("// fault: ")[2])}


def check_copies(records, prefix):
    faults = {fault["line"]: (record["kernel"], fault) for record in records for fault in record["faults"]}
    assert faults.keys() == marks_in(COPIES).keys()
    for line, mark in marks_in(COPIES).items():
        (call, fault), (name, words) = faults[line], mark.split(" ", 1)
        assert (call, fault["kind"], fault["source_file"]) == (prefix + name, "out-of-bounds", str(COPIES))
        assert words in fault["message"]


def check_arrays(records):
    """The first round of launches is right, and the second has the marked faults."""
    launches = [record for record in records if record["dispatch_id"]]
    assert [record["incomplete"] for record in launches] == [None] * 2 * _KERNELS
    assert [record["faults"] for record in launches[:_KERNELS]] == [[]] * _KERNELS
    marks = marks_in(SOURCE)
    faults = [fault for record in launches for fault in record["faults"]]
    assert {(fault["line"], fault["kind"]) for fault in faults} == {(line, "out-of-bounds") for line in marks}
    for fault in faults:
        message = re.sub(r"\([\w-]+, shape", "(shape", fault["message"])
        assert f" {marks[fault['line']]} in {'local' if 'shape [70]' in message else 'shared'} memory;" in message

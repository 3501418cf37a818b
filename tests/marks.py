"""Compares the races and divergent barriers of a C++ program with the marks in its source."""

import re


def marked(source, word="fault"):
    """The line and the kind of each mark."""
    lines = enumerate(source.read_text().splitlines(), 1)
    return {(number, found[1]) for number, text in lines if (found := re.search(rf"; +// {word}: (\S+)$", text))}


def lines_of(fault):
    return {fault["line"], *(place["line"] for place in (fault["races_with"], *fault["related"]) if place)}


def check_marks(records, source):
    """Either side of a race may bear the mark."""
    faults, marks = (fault for record in records for fault in record["faults"]), marked(source)
    sides = [{(line, fault["kind"]) for line in lines_of(fault)} for fault in faults]
    assert [own for own in sides if own.isdisjoint(marks)] == []
    assert marks - set().union(*sides) == set()

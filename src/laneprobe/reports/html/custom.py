"""A custom analyzer's rows, as one table."""

import json
import math
from collections.abc import Mapping
from itertools import islice

from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Kernel
from laneprobe.reports.section import Fields

_MOST_ROWS = 5000
_EXACT = 1 << 53
"""JavaScript would round a greater whole number."""


def custom_table(profile: Profile, analyzer: str, numbers: Mapping[Kernel, int]) -> Fields:
    measured = (dispatch for dispatch in profile.dispatches() if dispatch.measured)
    found = ((dispatch, row) for dispatch in measured for row in profile.results(analyzer, dispatch))
    kept = list(islice(found, _MOST_ROWS))
    columns = list({column: None for _, row in kept for column in row})
    rows = [
        {"dispatch": dispatch.id, "kernel": numbers[dispatch.kernel], "cells": [_cell(row.get(at)) for at in columns]}
        for dispatch, row in kept
    ]
    return {"name": analyzer, "columns": columns, "rows": rows, "leftOut": sum(1 for _ in found)}


def _cell(value: object) -> object:
    is_exact = (type(value) is int and abs(value) <= _EXACT) or (type(value) is float and math.isfinite(value))
    return value if is_exact or value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)

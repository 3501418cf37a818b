"""AddressLogger and BasicBlockLogger: turns logged records into the rows of the profile's trace."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from laneprobe.arrays import Array
from laneprobe.profiles.traces import SCHEMA

Point = dict[str, Any]
"""The columns that all events of one site or block share."""


def trace_table(headers: Array, addresses: Array, points: Mapping[int, Point]) -> pa.Table:
    """From what `measurements.events.unpack` gives."""
    is_present = np.bincount(headers["point"]) > 0
    numbers, which = np.flatnonzero(is_present), (np.cumsum(is_present, dtype=np.int32) - 1)[headers["point"]]
    masks = headers["exec_low"] | headers["exec_high"] << 32
    ends = np.zeros(len(headers) + 1, np.int32)
    np.cumsum(headers["addresses"], out=ends[1:])
    nowhere = np.zeros(len(headers), np.int32)
    columns = {
        "dispatch_id": headers["dispatch"],
        "exec": masks,
        "timestamp": headers["timestamp"],
        "block_idx_x": headers["x"],
        "block_idx_y": headers["y"],
        "block_idx_z": headers["z"],
        "wave_num": headers["wave"],
        "xcc_id": nowhere,
        "se_id": nowhere,
        "cu_id": headers["unit"],
        "active_lane_count": np.bitwise_count(masks),
    }
    arrays = []
    for field in SCHEMA:
        if field.name == "addresses":
            arrays.append(pa.ListArray.from_arrays(ends, pa.array(addresses.view(np.int64)), field.type))
        elif field.name in columns:
            arrays.append(pa.array(columns[field.name].astype(field.type.to_pandas_dtype())))
        else:
            arrays.append(pa.array([points[at].get(field.name) for at in numbers.tolist()], field.type).take(which))
    return pa.Table.from_arrays(arrays, schema=SCHEMA)

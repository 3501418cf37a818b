"""Checks an access to LDS, and carries taints through LDS and scratch."""

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.sanitize.execution import Execution, Fence, Touch, columns
from laneprobe.engines.emulator.amdgcn.sanitize.taints import NONE
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import Charge
from laneprobe.engines.emulator.memory import Piece
from laneprobe.engines.host_launch import Region
from laneprobe.measurements.sites import Site
from laneprobe.targets.operations import Operation, flat_in_lds


def check_lds(execution: Execution, touch: Touch) -> list[Piece]:
    """Checks one access to LDS. The addresses count from the start of each block's LDS."""
    transfer, batch, tracker = execution.transfer, touch.waves.batch, execution.tracker
    name, lands = transfer.instruction.mnemonic, transfer.family not in ("ds", "flat")
    operation = transfer.operation if transfer.family == "ds" else flat_in_lds(name, transfer.operation)
    operation = Operation("lds", "write", max(operation.width, 4)) if lands else operation
    site, width, rows = Site(execution.location, name, operation), operation.width, touch.rows
    starts = batch.lds_starts[rows, 0].astype(np.int64)
    placed, region = touch._replace(addresses=touch.addresses + starts), Region("", 0, batch.lds, counted=False)
    bounds = starts, starts + tracker.inquiry.shared_bytes
    fence = Fence(placed, lambda addresses, _: [Piece(region, addresses, None)], bounds, width, 1, transfer.alignment)
    if fence.stray.any():
        execution.report(Charge("out-of-bounds", site), touch, fence.outside, width)
        execution.report(Charge("misaligned", site), touch, fence.misaligned, width)
        execution.fences += [fence] * (operation.direction != "read")
    if not fence.stray.all():
        inside = ~fence.stray
        _inside(execution, site, touch.part(inside), placed.addresses[inside], lands)
    return fence.pieces()


def _inside(execution: Execution, site: Site, touch: Touch, places: Array, lands: bool) -> None:
    tracker, direction, width = execution.tracker, site.operation.direction, site.operation.width
    taints, found, cells = NONE, NONE, places[:, None] + np.arange(width)
    if lands:
        taints = columns(touch, [execution.loaded.get(byte, NONE) for byte in range(width)])
    elif direction != "read":
        operand = execution.transfer.data[execution.which if site.operation.addresses == 2 else -1]
        taints = execution.taints(touch, operand)
    if direction != "write":
        # Lanes may read more than they use, so an unwritten word is a fault only once its value matters.
        unwritten = execution.doubt(Charge("uninitialized", site), touch, ~tracker.written_lds[cells], width)
        found = np.maximum(_stored(execution, "lds", places, width), unwritten)
        execution.load(touch, found)
    if direction != "read":
        replaces = direction == "write" or "wrxchg" in site.instruction
        _store(execution, "lds", places, width, taints if replaces else np.maximum(taints, found))
        tracker.written_lds[cells] = True


def carry_scratch(execution: Execution, touch: Touch, active: Flags | None, places: Array) -> list[Piece]:
    """Moves taints through scratch. The addresses are valid, and count from the start of the batch's scratch."""
    if execution.transfer.data:
        taints = execution.taints(touch, execution.transfer.data[-1])
        _store(execution, "scratch", touch.addresses, execution.width, taints)
    else:
        execution.load(touch, _stored(execution, "scratch", touch.addresses, execution.width))
    return [Piece(Region("", 0, touch.waves.batch.scratch, counted=False), places, active)]


def _stored(execution: Execution, memory: str, places: Array, width: int) -> Array:
    held = execution.tracker.stored.get(memory)
    return NONE if held is None else held[places[:, None] + np.arange(width)]


def _store(execution: Execution, memory: str, places: Array, width: int, taints: Array) -> None:
    stored = execution.tracker.stored
    if memory not in stored and taints.any():
        stored[memory] = np.zeros(len(getattr(execution.waves.batch, memory)), np.uint32)
    if memory in stored:
        stored[memory][places[:, None] + np.arange(width)] = taints

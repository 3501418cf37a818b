"""The cache model, on events that the tests make up at a real GPU's scale, and on those of emulated kernels."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support import ROOT
from triton.tools.tensor_descriptor import TensorDescriptor

from laneprobe.analyzers.performance.access_causes import _queues
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.launch import GridLaunch
from laneprobe.engines.emulator.sampling import draw
from laneprobe.engines.emulator.tracer import TRACED_KINDS, Tracer
from laneprobe.engines.events import DIRECTIONS, EventReader, EventStream, model_event
from laneprobe.engines.ptx.accesses import SiteFinder
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.measurements.access_batch import AccessBatch
from laneprobe.measurements.cache_model import BLOCKS_SAMPLED
from laneprobe.measurements.cache_replay import Replay
from laneprobe.measurements.contention import contention_of
from laneprobe.measurements.counters import Counts, SiteCounters
from laneprobe.measurements.pages import Tensor
from laneprobe.measurements.resources import Resources
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Location, Site
from laneprobe.measurements.trace import RECORD, UNIT_BITS, Sample
from laneprobe.targets.names import find_target
from laneprobe.targets.operations import amd_operation, ptx_operation

KB, MB = 1 << 10, 1 << 20
LOAD, WORD, STORE, ATOMIC = "ld.global.v4.b32", "ld.global.b32", "st.global.b32", "red.global.add.f32"
TILE = 256 * 16
RANDOM = np.random.default_rng(1)


class Launch:
    """Blocks of 256 threads. Each call of `access` is one instruction that all of them run, in the tensor `x`."""

    def __init__(self, blocks, target="h100", start=1 << 40, size=1 << 32, sample=None):
        self.target, self._tensor, self._sites = find_target(target), Tensor("x", start, size), {}
        shape = GridLaunch((blocks, 1, 1), (256, 1, 1), (), sample=draw((blocks, 1, 1), sample))
        self._tracer, self._counters = Tracer(self.target, shape, [(start, size)]), SiteCounters(self.target)
        lanes, running = self.target.wave_size, shape.sample.numbers if shape.sample else np.arange(blocks)
        self._events = EventStream(lanes, [EventReader(self._tracer.read, TRACED_KINDS)])
        block, wave = running.repeat(256 // lanes), np.tile(np.arange(256 // lanes), len(running))
        self._origins = np.stack([block, 0 * block, 0 * block, wave])
        self.block, self.thread = block[:, None], wave[:, None] * lanes + np.arange(lanes)

    def access(self, site, opcode, offsets, active=True):
        operation = amd_operation(opcode) or ptx_operation(opcode)
        self._sites[site] = Site(Location(), opcode, operation)
        kind = C.ATOMIC_EVENT if operation.direction == "read/write" else C.ACCESS_EVENT
        model = model_event(kind, site, space=C.GLOBAL_SPACE, direction=DIRECTIONS[operation.direction])
        model.width = operation.width
        addresses, active = np.broadcast_arrays(self._tensor.start + offsets, active, self.thread)[:2]
        for first in range(0, len(addresses), 8192):
            rows = slice(first, first + 8192)
            self._events.add(model, self._origins[:, rows], active[rows], site, addresses[rows])
        self._counters.add(AccessBatch(site, operation, addresses, None if active.all() else active, 0, 1))
        return self

    def tiles(self, site, first, count, opcode=LOAD):
        """A loop over tiles of 4 KiB."""
        for tile in range(count):
            self.access(site, opcode, (first + tile) * TILE + 16 * self.thread)
        return self

    def traffic(self, registers=32, shared_bytes=0):
        self._events.deliver()
        resources = Resources(registers, shared_bytes=shared_bytes)
        return self._tracer.traffic(self._sites, self._counters.totals(), [self._tensor], resources)


def total(traffic, name):
    return sum(getattr(part, name) for part in traffic.sites)


def near(value, share=0.03):
    return pytest.approx(value, rel=share)


def test_distances_are_the_places_in_a_list_of_the_latest_used():
    keys, latest, expected = RANDOM.integers(200, size=1500), [], []
    for key in keys.tolist():
        expected.append(latest.index(key) if key in latest else 0)
        latest = [key, *(other for other in latest if other != key)]
    assert Replay(keys).distances.tolist() == expected


def sweep(megabytes, passes):
    launch = Launch(megabytes * 256 * passes)
    return launch.tiles(0, launch.block % (megabytes * 256), 1, "ld.global.cg.v4.b32").traffic()


def test_a_sweep_is_read_again_only_if_it_outgrows_the_l2():
    (small,), (large,) = sweep(16, 2).sites, sweep(64, 2).sites
    assert (small.dram_read_bytes, small.l2_read_bytes, small.dram_reuse) == (16 * MB, 32 * MB, None)
    assert (large.dram_read_bytes, large.dram_reread_bytes, large.footprint_bytes) == (128 * MB, 64 * MB, 64 * MB)
    reuse = large.dram_reuse
    assert (reuse.is_same_block, reuse.blocks_apart, reuse.times) == (False, 64 * 256, 2)
    assert reuse.bytes_between == near(64 * MB)


@pytest.mark.parametrize("kilobytes", [4, 64])
def test_passes_over_a_blocks_own_data_match_an_h100(kilobytes):
    """One block's data fits any cache. Only that of all resident blocks does not."""
    with (ROOT / "workloads/calibration.h100.csv").open() as file:
        case = ["own_passes", str(kilobytes), "1"]
        (measured,) = (row for row in csv.DictReader(file) if list(row.values())[:3] == case)
    launch, tiles = Launch(132 * 8), kilobytes // 4
    for site in (0, 1, 1):
        launch.tiles(site, launch.block * tiles, tiles)
    traffic = launch.traffic()
    assert total(traffic, "dram_read_bytes") == near(int(measured["dram_read_bytes"]), 0.05)
    assert total(traffic, "l2_read_bytes") == near(32 * int(measured["l2_read_sectors"]), 0.05)
    first, again = traffic.sites
    assert first.dram_reuse is None and again.footprint_bytes == 0
    assert (again.dram_reuse and (again.dram_reuse.is_same_block, round(again.dram_reuse.times))) == (
        (True, 3) if kilobytes == 64 else None
    )


def test_shared_memory_shrinks_the_l1_and_a_policy_passes_it():
    def share_read_again(opcode=LOAD, **resources):
        launch = Launch(132 * 8)
        launch.tiles(0, launch.block * 2, 2, opcode).tiles(1, launch.block * 2, 2, opcode)
        again = launch.traffic(**resources).sites[1]
        assert again.l2_own_reread_bytes == near(again.l2_read_bytes) and not again.dram_read_bytes
        return again.l2_read_bytes / again.l1_read_bytes

    assert share_read_again() < 0.1 and share_read_again(shared_bytes=27 * KB) > 0.9
    assert share_read_again("ld.global.cg.v4.b32") == 1


def test_fields_waste_nothing_together_and_one_alone_wastes_the_rest():
    def fields(count):
        launch = Launch(2048)
        for field in range(count):
            launch.access(field, WORD, 16 * (256 * launch.block + launch.thread) + 4 * field)
        return launch.traffic()

    for count, unused in (4, 0), (1, 6 * MB):
        traffic = fields(count)
        assert total(traffic, "l2_read_bytes") == total(traffic, "dram_read_bytes") == 8 * MB
        assert total(traffic, "l2_unused_bytes") == total(traffic, "dram_unused_bytes") == unused


def test_dram_sends_two_sectors_and_completes_partly_written_ones():
    launch = Launch(256)
    lane = 256 * launch.block + launch.thread
    launch.access(0, WORD, 128 * lane).access(1, STORE, 64 * MB + 8 * lane)
    launch.access(2, STORE, 128 * MB + 8 * lane).access(3, STORE, 128 * MB + 8 * lane + 4)
    load, half, even, odd = launch.traffic().sites
    assert (load.l2_read_bytes, load.dram_read_bytes, load.l2_read_requests) == (2 * MB, 4 * MB, 65536)
    assert (half.dram_read_bytes, half.dram_write_bytes, half.dram_unwritten_bytes) == (512 * KB, 512 * KB, 256 * KB)
    assert (even.dram_read_bytes, even.dram_write_bytes, odd.dram_write_bytes) == (0, 512 * KB, 0)
    assert odd.l2_write_bytes == 512 * KB


@pytest.mark.parametrize("hot_line", range(3))
def test_a_hot_line_neither_floods_the_sample_nor_inflates_the_rest(hot_line):
    launch = Launch(4096)
    for trip in range(4):
        cold = MB + 128 * (4 * (128 * launch.block + launch.thread // 2) + trip)
        launch.access(0, WORD, np.where(launch.thread % 2, cold, 128 * hot_line + launch.thread % 32 * 4))
    (part,) = launch.traffic().sites
    assert part.l2_read_bytes == near(64 * MB, 0.2) and part.dram_read_bytes == near(128 * MB, 0.2)


def test_each_l2_of_an_mi300x_fetches_its_own_copy_but_dram_sends_one():
    def fills(tile_of):
        launch = Launch(4096, "mi300x")
        (part,) = launch.tiles(0, tile_of(launch.block), 1, "global_load_dwordx4").traffic().sites
        assert part.dram_read_bytes == near(2 * MB)
        return part.l2_fill_bytes

    assert fills(lambda block: block // 8) == near(16 * MB) and fills(lambda block: block % 512) == near(2 * MB)


def test_a_sample_of_blocks_keeps_a_second_pass_and_claims_no_reuse_between_blocks():
    launch = Launch(132 * 8, sample=8)
    traffic = launch.tiles(0, launch.block * 16, 16).tiles(1, launch.block * 16, 16).traffic()
    assert traffic.unmeasured == (BLOCKS_SAMPLED,) and traffic.sites[1].dram_reread_bytes == near(66 * MB)
    launch = Launch(4096, size=TILE, sample=8)
    (part,) = launch.tiles(0, 0, 1).traffic().sites
    assert (part.dram_read_bytes, part.dram_reuse, part.l1_read_bytes) == (TILE, None, 4096 * TILE)


def test_the_hosts_addresses_change_no_figure():
    offsets = 4 * RANDOM.integers(MB, size=(8192, 32))
    first, second = (Launch(1024, start=start).access(0, WORD, offsets).traffic() for start in (1 << 40, 12345 << 20))
    assert first == second and first.sampled_one_in > 1


def test_idle_lanes_move_nothing():
    launch = Launch(64)
    (part,) = launch.access(0, WORD, 128 * (256 * launch.block + launch.thread), launch.thread < 3).traffic().sites
    assert (part.l2_read_bytes, part.footprint_bytes) == (64 * 3 * 32,) * 2


@pytest.mark.parametrize("blocks", [16, 2048])
def test_atomics_queue_on_their_hottest_address_and_line(blocks):
    launch, waves = Launch(blocks), blocks * 8
    launch.access(0, ATOMIC, launch.thread % 4 * 16).access(1, ATOMIC, MB + 4 * (256 * launch.block + launch.thread))
    hot, spread = launch.traffic().contention
    assert (hot.operations, hot.requests, hot.same_address_lanes, hot.addresses) == (32 * waves, 8 * waves, 8, 4)
    assert [hot.hottest_address, hot.hottest_sector, hot.hottest_line] == [near(8 * waves)] * 3
    assert (hot.hottest_line_waves, hot.hottest_line_blocks) == (near(waves), near(blocks))
    assert replace(spread, addresses=0, is_well_sampled=True) == type(spread)(
        1, "x", 32 * waves, waves, 1, 0, 1, 1, 1, 1, 1
    )
    assert spread.addresses == near(32 * waves) and hot.is_well_sampled


def test_a_sample_of_blocks_scales_only_the_atomics_that_blocks_share():
    launch = Launch(4096, sample=16)
    shared, own = launch.access(0, ATOMIC, 0).access(1, ATOMIC, 128 * (1 + launch.block)).traffic().contention
    assert (shared.hottest_address, own.hottest_address) == (4096 * 256, 256)
    assert shared.is_well_sampled and not own.is_well_sampled


@pytest.mark.parametrize(
    ("sampled", "level", "expected"),
    [(1, 12, "too small to count"), (4, 10, "too small to count"), (64, 6, "about 2 addresses"), (1, 0, "about 2 ")],
)
def test_addresses_are_counted_only_if_the_sample_supports_it(sampled, level, expected):
    """The 32 lanes of each wave go to the same two addresses."""
    lanes, records = np.arange(32 * sampled), np.zeros(32 * sampled, RECORD)
    records["detail"], records["origin"] = lanes % 2 * 4, lanes // 32 << UNIT_BITS
    (site,) = contention_of(Sample(records, level), {0: Counts(sampled << level, 0, 0, 0, 0)}, [], 1)
    assert expected in _queues(site)


@pytest.mark.parametrize(("offset", "lines"), [(112, 1), (116, 2), (113, 2)])
def test_an_unaligned_access_fetches_both_its_lines(offset, lines):
    launch = Launch(4, "gfx942")
    traffic = launch.access(0, "global_load_dwordx4", 512 * (256 * launch.block + launch.thread) + offset).traffic()
    assert total(traffic, "l1_requests") == 1024 * lines and total(traffic, "l2_read_bytes") == 1024 * 128 * lines


@triton.jit
def products(a_ptr, b_ptr, out_ptr, BY_DESCRIPTOR: tl.constexpr):
    """Each block multiplies its own 64 rows of `a` with all of `b`."""
    side, first, total = tl.arange(0, 64), tl.program_id(0) * 64, tl.zeros([64, 64], tl.float32)
    for start in range(0, 256, 64):
        b = b_ptr.load([start, 0]) if BY_DESCRIPTOR else tl.load(b_ptr + (start + side)[:, None] * 64 + side)
        total = tl.dot(tl.load(a_ptr + (first + side)[:, None] * 256 + start + side), b, total)
    tl.atomic_add(out_ptr, tl.sum(total), sem="relaxed")


@pytest.mark.parametrize(
    ("target", "opcode", "compiled"),
    [("sm_90", "cp.async.cg", "1"), ("sm_90", "cp.async.bulk", "1"), ("gfx942", "load", "1"), ("gfx942", "load", "0")],
)
def test_emulated_kernels_give_each_tensors_traffic(target, opcode, compiled, card_of, monkeypatch):
    monkeypatch.setenv("LANEPROBE_COMPILED", compiled)
    a, b, by_descriptor = torch.ones(512, 256).half(), torch.ones(256, 64).half(), "bulk" in opcode
    source = TensorDescriptor.from_tensor(b, [64, 64]) if by_descriptor else b
    traffic, assembly = card_of(target).traffic(products, (8,), a, source, torch.zeros(1), BY_DESCRIPTOR=by_descriptor)
    assert opcode in assembly
    for name, size, times in ("a_ptr", a.nbytes, 1), ("b_ptr", b.nbytes, 8):
        own = replace(traffic, sites=[part for part in traffic.sites if part.tensor == name])
        assert [total(own, level) for level in ("footprint_bytes", "dram_read_bytes")] == [size, size]
        assert [total(own, level) for level in ("l2_read_bytes", "l2_reread_bytes")] == [
            times * size,
            (times - 1) * size,
        ]
    assert [(queue.tensor, queue.hottest_address) for queue in traffic.contention] == [("out_ptr", 8)]


def test_a_launch_with_no_access_has_no_traffic():
    traffic = Launch(4).traffic()
    assert traffic.sites == traffic.contention == traffic.unmeasured == ()


@pytest.mark.parametrize(("is_traced", "lengths"), [(False, [3]), (True, [2, 1])])
def test_a_gpus_trace_keeps_apart_the_passes_around_a_barrier(is_traced, lengths):
    text = """.version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 a) {
        .reg .b32 %r<4>; .reg .b64 %d<2>; ld.param.u64 %d0, [a];
        ld.global.u32 %r0, [%d0]; ld.global.u32 %r1, [%d0+128]; bar.sync 0; ld.global.u32 %r2, [%d0]; ret; }"""
    stretches = SiteFinder(find_target("h100"), Selection()).stretches(*parse(text, None), is_traced)
    assert [len(stretch.accesses) for stretch in stretches] == lengths


def test_data_that_fits_the_l1_is_not_evicted_from_it():
    """An H100 read 0.01% of it again. After later blocks have filled the L1, it would read a third."""
    launch = Launch(132 * 8)
    traffic = launch.tiles(0, launch.block * 4, 4).tiles(1, launch.block * 4, 4).traffic()
    assert traffic.sites[1].l2_read_bytes < 0.02 * traffic.sites[1].l1_read_bytes


def test_the_l1_keeps_a_line_longer_once_it_has_been_used_again():
    launch = Launch(132 * 32)
    for site in range(3):
        launch.tiles(site, launch.block * 4, 4)
    first, second, third = (part.l2_read_bytes for part in launch.traffic().sites)
    assert 0.1 < second / first < 0.5 and third < second / 10

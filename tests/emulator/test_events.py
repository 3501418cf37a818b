"""Events: both instruction sets describe the same program in the same words."""

import ctypes
import struct

import numpy as np
import pytest
from both_paths import library
from event_record import EventRecord
from ptx_emulation import aligned, load_ptx, observe_ptx, run_ptx

from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.c_layout import C_OPTIONS, C
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.sampling import draw
from laneprobe.engines.events import ALL_KINDS, MEMORY_KINDS, EventReader, EventStream
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.targets.names import find_target
from laneprobe.toolchain.compiler import load_c

# In blocks of two waves, each thread loads its word, passes it through shared and local memory, and adds it to word 0.
AMDGCN = """
    s_load_dwordx2 s[4:5], s[0:1], 0; v_lshlrev_b32 v1, 2, v0; v_mov_b32 v4, 0
    global_load_dword v2, v1, s[4:5] offset:4 nt
    ds_write_b32 v1, v2
    s_barrier
    ds_swizzle_b32 v3, v2 offset:swizzle(SWAP,1)
    scratch_store_dword off, v3, off offset:4
    buffer_wbl2 sc1
    global_atomic_add v4, v3, s[4:5]
    global_load_lds_dword v1, s[4:5]
    s_waitcnt vmcnt(0)
"""
PTX = """
    .local .align 4 .b8 stack[8];
    mul.wide.u32 %d1, %r0, 4; add.u64 %d1, %d1, %d0; mov.u32 %r1, tile; mad.lo.u32 %r1, %r0, 4, %r1;
    ld.global.cs.u32 %r2, [%d1+4];
    st.shared.u32 [%r1], %r2;
    bar.sync 0;
    shfl.sync.bfly.b32 %r3, %r2, 1, 31, -1;
    st.local.u32 [stack+4], %r3;
    fence.release.gpu;
    red.global.add.u32 [%d0], %r3;
    cp.async.ca.shared.global [%r1], [%d1], 4;
    cp.async.wait_group 0;
"""
FIELDS = ["kind", "space", "direction", "width", "scope", "order", "policy", "waits"]
STORY = [
    (C.ACCESS_EVENT, C.GLOBAL_SPACE, C.READS, 4, C.NO_SCOPE, C.WEAK_ORDER, C.EVICT_FIRST_POLICY, 0),
    (C.ACCESS_EVENT, C.SHARED_SPACE, C.WRITES, 4, 0, 0, 0, 0),
    (C.BARRIER_EVENT, 0, 0, 0, C.BLOCK_SCOPE, 0, 0, 1),
    (C.CROSS_LANE_EVENT, 0, 0, 0, 0, 0, 0, 0),
    (C.ACCESS_EVENT, C.LOCAL_SPACE, C.WRITES, 4, 0, 0, 0, 0),
    (C.FENCE_EVENT, 0, 0, 0, C.DEVICE_SCOPE, C.RELEASE_ORDER, 0, 0),
    (C.ATOMIC_EVENT, C.GLOBAL_SPACE, C.READS_AND_WRITES, 4, C.DEVICE_SCOPE, C.RELAXED_ORDER, C.BYPASS_L1_POLICY, 0),
    (C.COPY_EVENT, C.GLOBAL_SPACE, C.READS, 4, 0, 0, 0, 0),
    (C.COPY_EVENT, C.SHARED_SPACE, C.WRITES, 4, 0, 0, 0, 0),
    (C.WAIT_EVENT, 0, 0, 0, 0, 0, 0, 0),
    (C.EXIT_EVENT, 0, 0, 0, 0, 0, 0, 0),
]
KINDS = ALL_KINDS - {C.VISIT_EVENT, C.COMMIT_EVENT}
WORDS = np.arange(1000, 1129, dtype=np.uint32)


def observe_amdgcn(code, array, grid, block, compiled=True, readers=None, kinds=KINDS):
    descriptor = ".amdhsa_user_sgpr_kernarg_segment_ptr 1\n.amdhsa_private_segment_fixed_size 16"
    metadata = ".amdgpu_metadata\n.offset: 0 .size: 8 .value_kind: global_buffer\n"
    text = "k:\n" + code.replace(";", "\n") + f"\ns_endpgm\n.amdhsa_kernel k\n{descriptor}\n{metadata}"
    core = library() if compiled else None
    kernel, array = AmdgcnExecutable(read_assembly(text, "k"), find_target("gfx942"), None, core, kinds), aligned(array)
    memory, events = AddressSpace([Region.of_host("", array.ctypes.data, array.nbytes)]), EventRecord(64, kinds)
    context = LaunchContext(memory, frozenset(range(len(kernel.sites))))
    context.events = EventStream(64, readers) if readers else events.stream
    context.executed = np.zeros(len(kernel.instructions), np.int64)
    kernel.run(GridLaunch((grid, 1, 1), (block, 1, 1), [struct.pack("<Q", array.ctypes.data)], 1024), context, 10**6)
    return kernel, context, events


@pytest.fixture(scope="module", params=["amdgcn in C", "amdgcn in numpy", "ptx"])
def observed(request):
    if request.param == "ptx":
        return observe_ptx(PTX, WORDS.copy(), kinds=KINDS, grid=3, block=64)
    return observe_amdgcn(AMDGCN, WORDS, 3, 128, compiled=request.param.endswith("C"))


def test_a_wave_tells_its_story(observed):
    kernel, context, events = observed
    (rows, addresses, values), lanes = events.arrays(), np.arange(kernel.target.wave_size)
    own = np.flatnonzero((rows["block"][:, 0] == 2) & (rows["wave"] == 1))
    assert rows[own][FIELDS].tolist() == STORY
    assert set(rows["active"][own].tolist()) == {(1 << len(lanes)) - 1}
    load, shared, _, across, local, _, atomic, *_ = own
    start, threads = context.memory.regions[0].device_address, len(lanes) + lanes
    assert (addresses[load] == start + 4 + 4 * threads).all() and (addresses[atomic] == start).all()
    assert (np.diff(addresses[shared]) == 4).all() and (addresses[local] == 4).all()
    assert (addresses[across] == lanes ^ 1).all()
    assert (values[shared, 0] == WORDS[1 + threads]).all() and not rows["has_values"][load]
    assert (values[[local, atomic], 0] == WORDS[1 + (threads ^ 1)]).all()
    assert "load" in (opcode := kernel.instructions[rows["instruction"][load]].opcode) or opcode.startswith("ld.global")
    assert kernel.sites[rows["site"][load]].instruction == opcode


def test_events_come_in_an_order_that_could_have_happened(observed):
    rows = observed[2].arrays()[0]
    for block in range(3):
        kinds = rows["kind"][rows["block"][:, 0] == block].tolist()
        assert (kinds[0], kinds[-1], len(kinds)) == (C.BLOCK_START_EVENT, C.BLOCK_END_EVENT, 2 + 2 * len(STORY))
        assert kinds[: kinds.index(C.CROSS_LANE_EVENT)].count(C.BARRIER_EVENT) == 2


def test_instructions_are_counted_one_by_one():
    loop = "s_mov_b32 s8, 5; again: ; s_sub_u32 s8, s8, 1; s_cmp_eq_u32 s8, 0; s_cbranch_scc0 again"
    for compiled in True, False:
        _, context, _ = observe_amdgcn(loop, WORDS, 3, 128, compiled)
        assert context.executed.tolist() == [6, 30, 30, 30, 6]
    # The lanes leave the loop after 1 to 4 trips, and meet again.
    loop = "and.b32 %r1, %r0, 3; again: sub.s32 %r1, %r1, 1; setp.ge.s32 %p0, %r1, 0; @%p0 bra again; bar.sync 0;"
    _, context, _ = observe_ptx(loop, grid=3, block=64)
    assert context.executed.tolist() == [6, 6, 24, 24, 24, 6, 6]
    assert context.executed.sum() == context.instructions


def test_a_kernel_that_nobody_listens_to_has_no_step_for_events():
    kernel, *_ = observe_amdgcn(AMDGCN, WORDS, 1, 64, kinds=())
    assert not any(type(step).__module__.endswith("events") for run in kernel.runs.values() for _, step in run.steps)
    kernel, *_ = observe_ptx(PTX, WORDS.copy(), kinds=())
    assert {step.name for step in kernel.program.steps if "observe" in step.name} == {"observe_access", "observe_visit"}


READER = """
#define LANES 64
#include "machine.h"
void add_bytes(u64 *total, const Events *events) {
    for (const Event *event = events->rows; event < events->rows + events->count; event++)
        if (event->space == GLOBAL_SPACE) *total += __builtin_popcountll(event->active) * event->width;
}
"""


def test_a_reader_in_c_gets_every_event_in_few_calls(tmp_path):
    (source := tmp_path / "reader.c").write_text(READER)
    add_bytes, total, calls = load_c(source, tmp_path, C_OPTIONS).add_bytes, ctypes.c_uint64(), []

    def read(batch):
        add_bytes(ctypes.byref(total), ctypes.c_void_p(batch.pointer))
        calls.append((batch.first, len(batch.rows)))

    observe_amdgcn(AMDGCN, WORDS, 1000, 128, readers=[EventReader(read, MEMORY_KINDS)])
    assert total.value == 1000 * 128 * 3 * 4
    assert [first for first, _ in calls[1:]] == [sum(call) for call in calls[:-1]] and 1 < len(calls) < 10


def test_generic_addresses_go_to_their_own_spaces_and_wide_values_are_kept():
    body = """
        mul.wide.u32 %d1, %r0, 16; cvta.shared.u64 %d2, tile; setp.lt.u32 %p0, %r0, 8; selp.b64 %d2, %d2, %d0, %p0;
        add.u64 %d2, %d2, %d1; st.v2.u64 [%d2], {%d1, 7};
        st.v4.u8 [%d2], {%r0, 1, 2, 3};
    """
    kernel, context, events = observe_ptx(body, np.zeros(512, np.uint8), kinds=MEMORY_KINDS)
    rows, _, values = events.arrays()
    assert rows[["space", "active"]].tolist() == [(C.GLOBAL_SPACE, 0xFFFFFF00), (C.SHARED_SPACE, 0xFF)] * 2
    assert [kernel.sites[site].operation.space for site in rows["site"]] == ["global", "lds"] * 2
    assert values[0, :, 9].tolist() == [144, 0, 7, 0] and values[3, 0, 5] == 0x03020105
    assert [counts.used for counts in context.counts.totals().values()] == [12, 1, 12, 1]


BULK = """
    .shared .align 8 .b64 full;
    setp.eq.u32 %p0, %r0, 0;
    @%p0 mbarrier.init.shared.b64 [full], 1;
    bar.sync 3, 32;
    @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [full], 1040;
    @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%d0+16], 1040, [full];
    wait: mbarrier.try_wait.parity.shared.b64 %p1, [full], 0;
    @!%p1 bra wait;
    @%p0 cp.async.bulk.global.shared::cta.bulk_group [%d0], [tile], 32;
    @%p0 cp.async.bulk.commit_group;
    @%p0 cp.async.bulk.wait_group.read 0;
"""


def test_a_bulk_copy_names_its_bytes_and_what_completes_it():
    kinds = ALL_KINDS - {C.VISIT_EVENT, C.BLOCK_START_EVENT, C.BLOCK_END_EVENT, C.EXIT_EVENT}
    kernel, context, events = observe_ptx(BULK, np.zeros(2048, np.uint8), kinds=kinds)
    rows, addresses, _ = events.arrays()
    full = addresses[0, 0]
    assert rows[~rows["is_bulk"].view(bool)][["kind", "mechanism", "id", "count"]].tolist() == [
        (C.ACCESS_EVENT, C.BY_MBARRIER, full, 1),
        (C.BARRIER_EVENT, C.NO_MECHANISM, 3, 32),
        (C.BARRIER_EVENT, C.BY_MBARRIER, full, 1),
        (C.WAIT_EVENT, C.BY_MBARRIER, full, 0),
        (C.COMMIT_EVENT, C.BY_BULK_GROUP, 0, 0),
        (C.WAIT_EVENT, C.BY_BULK_GROUP, 0, 0),
    ]
    loads = (rows["is_bulk"] == 1) & (rows["space"] == C.GLOBAL_SPACE) & (rows["direction"] == C.READS)
    pieces = addresses[loads][addresses[loads] >= 0] - context.memory.regions[0].device_address
    assert pieces.tolist() == list(range(16, 1056, 16)) and set(rows["id"][loads].tolist()) == {full}
    counted = {
        (kernel.sites[site].operation.space, kernel.sites[site].operation.direction): counts[:4]
        for site, counts in context.counts.totals().items()
    }
    assert counted == {
        ("global", "read"): (1, 33, 33, 1040),
        ("lds", "write"): (1, 9, 9, 1040),
        ("global", "write"): (1, 1, 1, 32),
        ("lds", "read"): (1, 1, 1, 32),
    }


def test_clusters_start_whole_and_are_sampled_whole():
    def started(**launch):
        *_, events = observe_ptx("", kinds={C.BLOCK_START_EVENT}, grid=(4, 4), cluster=(2, 2, 1), **launch)
        return [(x, y) for x, y, _ in events.arrays()[0]["block"].tolist()]

    clusters = [[(x + dx, y + dy) for dy in (0, 1) for dx in (0, 1)] for y in (0, 2) for x in (0, 2)]
    assert started() == [block for cluster in clusters for block in cluster]
    sample = draw((4, 4, 1), 5, cluster=(2, 2, 1))
    assert started(sample=sample) in clusters and sample.scale(1) == 4


def test_a_wild_address_reads_alike_whether_or_not_it_is_observed():
    body, messages = "ld.global.u32 %r1, [%d0+4096];", []
    plain = load_ptx(f".entry k(.param .u64 a) {{ .reg .b32 %r1; .reg .b64 %d0; ld.param.u64 %d0, [a]; {body} }}")
    for run, kernel in (observe_ptx, body), (run_ptx, plain):
        with pytest.raises(KernelFault, match=r"ld\.global\.u32 reads 4 bytes at byte 4,096") as fault:
            run(kernel, WORDS.copy())
        messages.append(str(fault.value))
    assert messages[0] == messages[1]


def test_lanes_that_name_different_mbarriers_make_an_event_for_each():
    body = """
        and.b32 %r1, %r0, 1; mov.u32 %r2, tile; mad.lo.u32 %r2, %r1, 8, %r2; mad.lo.u32 %r3, %r1, 16, 16;
        mbarrier.init.shared.b64 [%r2], %r3;
        mbarrier.arrive.shared.b64 _, [%r2];
        mbarrier.arrive.shared.b64 _, [%r2];
    """
    rows = observe_ptx(body, kinds={C.BARRIER_EVENT})[2].arrays()[0]
    assert (rows["id"] - rows["id"][0]).tolist() == [0, 8, 0, 8]
    assert rows[["active", "phase"]].tolist() == [(0x55555555, 0), (0xAAAAAAAA, 0), (0x55555555, 1), (0xAAAAAAAA, 0)]


def test_each_lanes_bulk_copy_names_that_lane():
    body = """
        sub.u32 %r1, %r0, 5; setp.lt.u32 %p0, %r1, 2; mad.wide.u32 %d1, %r0, 32, %d0;
        @%p0 cp.async.bulk.global.shared::cta.bulk_group [%d1], [tile], 32;
    """
    rows = observe_ptx(body, np.zeros(512, np.uint8), kinds={C.COPY_EVENT})[2].arrays()[0]
    assert rows[["lane", "active"]].tolist() == [(5, 3), (5, 3), (6, 3), (6, 3)]

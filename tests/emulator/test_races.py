"""The race detector, on a few statements of each instruction set. Each case names its races as (line, line, need)."""

import numpy as np
import pytest
from detected import detect_amdgcn, detect_ptx

from laneprobe.engines.detectors.races import RaceDetector


def races(faults):
    return {(*(place.stack[0].line for place in fault.locations), fault.need) for fault in faults}


def ptx(body, words=4096, **launch):
    """%d0 is the data, and %d1 the flags. %p0 holds in thread 0, and %p1 in the first warp."""
    start = "setp.eq.u32 %p0, %r0, 0; setp.lt.u32 %p1, %r0, 32;"
    return detect_ptx(start + body.strip(), np.zeros(words, np.int32), np.zeros(words, np.int32), **launch)


# %r3 is the thread's word of the tile, and %r4 that of the same lane in the next warp of two.
WORDS = "mad.lo.u32 %r3, %r0, 4, %r2; xor.b32 %r4, %r3, 128;"
SHARED = {
    "write, read": ("st.shared.u32 [%r3], %r0;", "ld.shared.u32 %r5, [%r4];"),
    "read, write": ("ld.shared.u32 %r5, [%r4];", "st.shared.u32 [%r3], %r0;"),
    "write, narrower write": ("st.shared.u32 [%r3], %r0;", "st.shared.u8 [%r4 + 3], 9;"),
    "write, atomic": ("st.shared.u32 [%r3], 0;", "red.shared.add.u32 [%r4], 1;"),
    "atomic, read": ("red.shared.add.u32 [%r3], 1;", "ld.shared.u32 %r5, [%r4];"),
    "first warp writes": ("@%p0 st.shared.u32 [%r2], 1;", "@!%p1 ld.shared.u32 %r5, [%r2];"),
    "first warp reads": ("setp.eq.u32 %p2, %r0, 32; @%p2 st.shared.u32 [%r2], 1;", "@%p1 ld.shared.u32 %r5, [%r2];"),
}


@pytest.mark.parametrize(("first", "second"), SHARED.values(), ids=SHARED)
def test_warps_race_unless_a_barrier_parts_them(first, second):
    assert races(ptx(f"{WORDS} {first}\n{second}", blocks=2)) == {(2, 1, "barrier")}
    assert ptx(f"{WORDS} {first}\nbar.sync 0; {second}", blocks=2) == []


LOCK = """@!%p0 bra END; SPIN: atom.global.cas.b32 %r5, [%d1], 0, 1; setp.ne.u32 %p2, %r5, 0; @%p2 bra SPIN; {}
    ld.global.u32 %r6, [%d0];
    add.u32 %r6, %r6, 1; st.global.u32 [%d0], %r6;
    {} atom.global.exch.b32 %r5, [%d1], 0; END:"""
LAST_BLOCK = """setp.eq.u32 %p2, %r0, 32; mad.wide.u32 %d2, %r1, 4, %d0; @%p2 st.global.u32 [%d2], %r1;
    {} @%p0 atom.global.inc.u32 %r5, [%d1], 99; @%p0 st.shared.u32 [%r2], %r5; bar.sync 0; ld.shared.u32 %r5, [%r2];
    setp.eq.u32 %p3, %r5, 7; mad.wide.u32 %d2, %r0, 4, %d0; @%p3 ld.global.u32 %r6, [%d2];
    and.pred %p3, %p3, %p0; @%p3 st.global.u32 [%d1], 0;"""
# Block 0 waits for block 1, so it runs both before and after it.
FLAG = """@!%p0 bra END; setp.eq.u32 %p2, %r1, 1; @%p2 st.global.u32 [%d0], 5;
    @%p2 {} [%d1], 1; @%p2 bra END; SPIN: {} %r5, [%d1]; setp.eq.u32 %p3, %r5, 0; @%p3 bra SPIN;
    ld.global.u32 %r6, [%d0]; END:"""
NAMED = WORDS + "st.shared.u32 [%r3], %r0;\n{}\nld.shared.u32 %r5, [%r4];"
MBARRIER = """@%p0 mbarrier.init.shared.b64 [%r2 + 1024], 32; bar.sync 0; mad.lo.u32 %r3, %r0, 4, %r2; @%p1 bra TAKE;
    {} st.shared.u32 [%r3], %r0; {} bra END;
    TAKE: mbarrier.try_wait.parity.shared.b64 %p2, [%r2 + 1024], 0; @!%p2 bra TAKE;
    ld.shared.u32 %r5, [%r3 + 128]; END:"""
ARRIVE = "mbarrier.arrive.shared.b64 %d3, [%r2 + 1024];"
COPY = WORDS + "cp.async.ca.shared.global [%r3], [%d0], 4; cp.async.commit_group;\n{}\nld.shared.u32 %r5, [%r4];"
CLUSTER = """mad.lo.u32 %r3, %r0, 4, %r2; st.shared.u32 [%r3], %r0; xor.b32 %r4, %r1, 1;
    {} mapa.shared::cluster.u32 %r4, %r3, %r4; ld.shared::cluster.u32 %r5, [%r4];
    barrier.cluster.arrive; barrier.cluster.wait;"""
EXCHANGE = (
    "mad.lo.u32 %r3, %r0, 4, %r2; xor.b32 %r4, %r3, 4; st{0}.shared.u32 [%r3], %r0;\n{1} ld{0}.shared.u32 %r5, [%r4];"
)
UPDATE = "shr.u32 %r3, %r0, 1; mad.wide.u32 %d2, %r3, 4, %d0; ld.global.u32 %r5, [%d2];\n{} st.global.u32 [%d2], %r6;"
OWN = "mad.lo.u32 %r3, %r1, 64, %r0; mad.wide.u32 %d2, %r3, 4, %d0;"
FENCE, BLOCKS = "membar.gl;", {"blocks": 8}
VOLATILE_FLAG = FLAG.format(f"{FENCE} @%p2 st.volatile.global.u32", "ld.volatile.global.u32")
CASES = {
    "own elements": (OWN + "ld.global.u32 %r5, [%d2]; st.global.u32 [%d2], %r3;", BLOCKS),
    "own bytes": ("mad.lo.u32 %r3, %r0, 8, %r1; mad.wide.u32 %d2, %r3, 1, %d0; st.global.u8 [%d2], %r3;", BLOCKS),
    "a neighbour's": (OWN + "ld.global.u32 %r5, [%d2 + 256];\nst.global.u32 [%d2], 1;", BLOCKS, (2, 1, "block order")),
    "equal values": ("st.global.u32 [%d0], 7; ld.global.u32 %r5, [%d0];", {"blocks": 8, "threads": 256}),
    "unequal values": ("@%p0 st.global.u32 [%d0], %r1;", BLOCKS, (1, 1, "block order")),
    "an equal value after another's read": (
        "setp.eq.u32 %p2, %r1, 0; @%p2 ld.global.u32 %r5, [%d0];\nbar.sync 0; @%p0 st.global.u32 [%d0], 7;",
        *(BLOCKS, (2, 1, "block order")),
    ),
    "the same value in the next pass": (
        WORDS + "st.shared.u32 [%r3], 1; bar.sync 0; ld.shared.u32 %r5, [%r4];\nst.shared.u32 [%r3], 1;",
        *({}, (2, 1, "barrier")),
    ),
    "lanes": ("@%p1 st.global.u32 [%d0], %r0;", {}, (1, 1, "distinct addresses")),
    "lanes apart": (
        "and.b32 %r3, %r0, 15; mad.wide.u32 %d2, %r3, 4, %d0; @%p1 st.global.u32 [%d2], %r0;",
        *({}, (1, 1, "distinct addresses")),
    ),
    "a lost update": (UPDATE.format("add.u32 %r6, %r5, 1;"), {}, (2, 1, "atomic")),
    "a repeated maximum": (UPDATE.format("max.u32 %r6, %r5, 1;"), {}),
    "an update after a warp's barrier": (UPDATE.format("bar.warp.sync -1; add.u32 %r6, %r5, 1;"), {}),
    "an update that the lanes agree on": (
        "redux.sync.add.u32 %r7, %r0, -1;" + UPDATE.format("add.u32 %r6, %r5, %r7;"),
        {},
    ),
    "exchange": (EXCHANGE.format("", ""), {}, (2, 1, "wave barrier")),
    "exchange with a warp's barrier": (EXCHANGE.format("", "bar.warp.sync -1;"), {}),
    "volatile exchange": (EXCHANGE.format(".volatile", ""), {}),
    "volatile data of another warp": (
        WORDS + "st.volatile.shared.u32 [%r3], %r0;\nld.volatile.shared.u32 %r5, [%r4];",
        *({}, (2, 1, "barrier")),
    ),
    "volatile data behind a flag": (
        WORDS + "@%p0 st.shared.u32 [%r2 + 512], 0; bar.sync 0; @%p1 bra SPIN; st.volatile.shared.u32 [%r3], %r0;"
        "st.volatile.shared.u32 [%r2 + 512], 1; ret; SPIN: ld.volatile.shared.u32 %r5, [%r2 + 512];"
        "setp.eq.u32 %p2, %r5, 0; @%p2 bra SPIN; ld.volatile.shared.u32 %r5, [%r4];",
        {},
    ),
    "atomics": ("red.global.add.u32 [%d0], 1; atom.global.max.u32 %r5, [%d0], %r0;", BLOCKS),
    "atomics of a block": ("red.cta.global.add.u32 [%d0], 1;", {}),
    "atomics of each block": ("red.cta.global.add.u32 [%d0], 1;", BLOCKS, (1, 1, "wider scope")),
    "zeroed by the first block": (
        "setp.eq.u32 %p2, %r1, 0; @%p2 st.global.u32 [%d0], 0;\nbar.sync 0; atom.acq_rel.global.add.u32 %r5, [%d0], 1;",
        *(BLOCKS, (2, 1, "block order")),
    ),
    "read by the last block": (
        "atom.acq_rel.global.add.u32 %r5, [%d0], 1; bar.sync 0;\n"
        "setp.eq.u32 %p2, %r1, 7; @%p2 ld.global.u32 %r6, [%d0];",
        *(BLOCKS, (2, 1, "block order")),
    ),
    "a loop of compare-and-swap": (
        "@!%p0 bra END; ld.global.u32 %r5, [%d0]; AGAIN: add.u32 %r6, %r5, 1; atom.global.cas.b32 %r7, [%d0], %r5, %r6;"
        "setp.ne.u32 %p2, %r7, %r5; mov.u32 %r5, %r7; @%p2 bra AGAIN; END:",
        BLOCKS,
    ),
    "lock": (LOCK.format(FENCE, FENCE), BLOCKS),
    "lock with no acquire": (LOCK.format("", FENCE), BLOCKS, (3, 2, "acquire")),
    "lock with no release": (LOCK.format(FENCE, ""), BLOCKS, (3, 2, "release"), (3, 3, "release")),
    "lock with a block's fences": (LOCK.format(*["membar.cta;"] * 2), BLOCKS, (3, 2, "release"), (3, 3, "release")),
    "last block": (LAST_BLOCK.format(f"{FENCE} bar.sync 0; {FENCE}"), BLOCKS),
    "last block, with a fence in the writer": (LAST_BLOCK.format(f"@%p2 {FENCE} bar.sync 0;"), BLOCKS),
    "last block, with a fence in the signaller": (LAST_BLOCK.format(f"bar.sync 0; @%p0 {FENCE}"), BLOCKS),
    "last block with no fence": (LAST_BLOCK.format("bar.sync 0;"), BLOCKS, (3, 1, "release")),
    "last block with no barrier": (LAST_BLOCK.format(FENCE), BLOCKS, (3, 1, "release")),
    "flag": (FLAG.format("st.release.gpu.global.u32", "ld.acquire.gpu.global.u32"), {"blocks": 2}),
    "volatile flag": (VOLATILE_FLAG.replace("SPIN;", f"SPIN; {FENCE}"), {"blocks": 2}),
    "volatile flag and a load past the cache": (VOLATILE_FLAG.replace("ld.global", "ld.global.cg"), {"blocks": 2}),
    "volatile flag with no acquire": (VOLATILE_FLAG, {"blocks": 2}, (3, 1, "acquire")),
    "relaxed flag": (
        FLAG.format("st.relaxed.gpu.global.u32", "ld.acquire.gpu.global.u32"),
        *({"blocks": 2}, (3, 1, "release")),
    ),
    "barriers of pairs": (NAMED.format("shr.u32 %r6, %r0, 6; bar.sync %r6, 64;"), {"threads": 128}),
    "barriers of the wrong pairs": (
        NAMED.format("bfe.u32 %r6, %r0, 5, 1; bar.sync %r6, 64;"),
        *({"threads": 128}, (3, 1, "barrier")),
    ),
    "an arrival that does not wait": (NAMED.format("@%p1 bar.arrive 1, 64; @%p1 ret; bar.sync 1, 64;"), {}),
    "a warp that has ended": (NAMED.format("@%p1 ret; bar.sync 0;"), {}),
    "mbarrier": (MBARRIER.format("", ARRIVE), {}),
    "mbarrier too early": (MBARRIER.format(ARRIVE, ""), {}, (4, 2, "barrier")),
    "copy": (COPY.format("cp.async.wait_group 0; bar.sync 0;"), {}),
    "copy with the barrier first": (
        COPY.format("bar.sync 0; cp.async.wait_group 0; bar.arrive 1, 64; nanosleep.u32 1;"),
        *({}, (3, 1, "barrier after wait")),
    ),
    "cluster": (CLUSTER.format("barrier.cluster.arrive; barrier.cluster.wait;"), {"blocks": 2, "cluster": 2}),
    "cluster with a block's barrier": (
        CLUSTER.format("bar.sync 0;"),
        {"blocks": 2, "cluster": 2},
        (2, 1, "cluster barrier"),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_what_orders_two_accesses(case):
    body, launch, *expected = case
    assert races(ptx(body, **launch)) == set(expected)


@pytest.mark.parametrize("writer", [0, 3, 7])
def test_the_verdict_does_not_depend_on_which_block_runs_first(writer):
    body = (
        f"ld.global.u32 %r5, [%d0 + 8];\nbar.sync 0; setp.eq.u32 %p2, %r1, {writer}; @%p2 st.global.u32 [%d0 + 8], 1;"
    )
    faults = ptx(body, blocks=8)
    assert races(faults) == {(2, 1, "block order")}
    assert all(fault.own.block == (writer, 0, 0) != fault.rival.block for fault in faults)


@pytest.fixture
def finished(monkeypatch):
    """The race detectors that have finished."""
    found, finish = [], RaceDetector.finish
    monkeypatch.setattr(RaceDetector, "finish", lambda self: found.append(self) or finish(self))
    return found


def test_a_lock_passes_through_100_000_blocks_in_little_memory(finished):
    assert ptx(LOCK.format(FENCE, FENCE), blocks=100_000, threads=32) == []
    assert finished[0].shadow_bytes < 100 * 100_000


def test_a_race_is_found_after_histories_and_clocks_were_collected():
    forgets = "setp.ne.u32 %p3, %r1, 30000; @%p3 " + FENCE
    assert races(ptx(LOCK.format(FENCE, forgets), blocks=40_000, threads=32)) == {(3, 2, "release"), (3, 3, "release")}


@pytest.mark.parametrize(("kind", "width"), [("u8", 1), ("u16", 2), ("u32", 4)])
def test_shadow_memory_stays_within_four_times_the_bytes(finished, kind, width):
    size = 1 << 22
    own = f"mad.lo.u32 %r3, %r1, 1024, %r0; mad.wide.u32 %d2, %r3, {width}, %d0;"
    body = f"{own} ld.global.{kind} %r5, [%d2]; st.global.{kind} [%d2], %r3;"
    assert ptx(body, size // 4, blocks=size // width // 1024, threads=1024) == []
    assert finished[0].touched_bytes >= size and finished[0].shadow_bytes < 4 * size


# v2 is the word of the same lane in the other wave, and v3 one that both waves share.
TWO_WAVES = "v_xor_b32 v2, 256, v1; v_and_b32 v3, 255, v1;"
LDS = {
    "write, read": ("ds_write_b32 v1, v0", "ds_read_b32 v4, v2"),
    "read, write": ("ds_read_b32 v4, v2", "ds_write_b32 v1, v0"),
    "write, write": ("ds_write_b32 v1, v0", "ds_write_b16 v2, v0"),
    "write, atomic": ("ds_write_b32 v1, v0", "ds_add_u32 v2, v0"),
    "atomic, read": ("ds_add_u32 v1, v0", "ds_read_b32 v4, v2"),
    "straight to LDS": (
        "v_readfirstlane_b32 m0, v1; global_load_lds_dword v3, s[4:5]; s_waitcnt vmcnt(0)",
        "ds_read_b32 v4, v2",
    ),
    "global memory": ("global_store_dword v1, v0, s[4:5]", "global_load_dword v4, v2, s[4:5]"),
}


@pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "numpy"])
@pytest.mark.parametrize(("first", "second"), LDS.values(), ids=LDS)
def test_waves_race_unless_a_barrier_parts_them(first, second, compiled):
    data = np.zeros(128, np.int32)
    assert detect_amdgcn(f"{TWO_WAVES} {first}; s_barrier\n{second}", data, compiled=compiled) == []
    (race,) = detect_amdgcn(f"{TWO_WAVES} {first}\n{second}", data, compiled=compiled)
    assert [place.stack[0].line for place in race.locations] == [2, 1]
    assert (race.count, race.own.wave, race.own.lane, race.rival.wave) == (128, 0, 0, 1)


@pytest.mark.parametrize(
    ("then", "is_race"),
    [
        ("v_cmpx_eq_u32 vcc, 127, v4; ds_write_b32 v2, v2", False),
        ("v_cmpx_eq_u32 vcc, 0, v0; ds_write_b32 v2, v2", True),
        ("v_cmpx_eq_u32 vcc, 0, v0; ds_read_b32 v4, v2", True),
    ],
    ids=["the last ticket resets", "the first thread resets", "the first thread reads"],
)
def test_a_counter_needs_a_barrier_unless_its_last_ticket_was_drawn(then, is_race):
    ticket = "v_mov_b32 v2, 0; v_mov_b32 v3, 1; ds_write_b32 v2, v2; s_barrier; ds_add_rtn_u32 v4, v2, v3"
    assert races(detect_amdgcn(f"{ticket}\n{then}")) == ({(2, 1, "barrier")} if is_race else set())


def test_a_loop_needs_a_barrier_before_its_next_pass():
    loop = TWO_WAVES + "s_mov_b32 s8, 2; again:; ds_write_b32 v1, v0; s_barrier\nds_read_b32 v4, v2; {};"
    loop += "s_sub_u32 s8, s8, 1; s_cmp_lg_u32 s8, 0; s_cbranch_scc1 again"
    assert races(detect_amdgcn(loop.format("s_nop 0"), blocks=2)) == {(2, 1, "barrier")}
    assert detect_amdgcn(loop.format("s_barrier"), blocks=2) == []


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("ds_write_b32 v3, v0", 64),
        ("ds_write_b32 v3, v3; ds_read_b32 v4, v3", 0),
        ("ds_add_u32 v3, v0; ds_max_u32 v3, v0", 0),
        ("ds_write_b16 v1, v0; ds_write_b16 v2, v0 offset:2", 0),
        ("ds_write_b32 v1, v0; v_xor_b32 v4, 4, v1; ds_read_b32 v4, v4", 0),
    ],
    ids=["unequal values", "equal values", "atomics", "halves of a word", "within a wave"],
)
def test_what_waves_may_do_at_once(code, count):
    assert [race.count for race in detect_amdgcn(TWO_WAVES + code)] == [count] * bool(count)

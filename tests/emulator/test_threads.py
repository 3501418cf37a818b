"""A launch gives the same outputs, measurements, events and faults on any number of threads."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from detected import detect_amdgcn
from ptx_emulation import load_ptx, observe_ptx, run_ptx
from support import laneprobe

from laneprobe import cores
from laneprobe.engines.emulator.grid import Runner
from laneprobe.engines.emulator.threads import policy, pool
from laneprobe.engines.events import MEMORY_KINDS, EventStream
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings

BLOCKS, WIDTH, ODD_ONE = 72, 128, 53
SIZE = BLOCKS * WIDTH


@triton.jit
def blocks_of_a_kind(x_ptr, index_ptr, out_ptr, bytes_ptr, words_ptr, kind, odd_one, WIDTH: tl.constexpr):
    block, lanes = tl.program_id(0), tl.arange(0, WIDTH)
    at = block * WIDTH + lanes
    index = tl.load(index_ptr + at)
    x = tl.load(x_ptr + index)
    if kind == 0:
        tl.store(out_ptr + at, x)
    if kind == 1:
        tl.store(out_ptr + at, tl.load(out_ptr + at) + x)
    if kind == 2:
        tl.store(bytes_ptr + block * 37 + lanes, index.to(tl.int8), mask=lanes < 37)
    if kind == 3:
        tl.atomic_add(out_ptr + index % 50, x, sem="relaxed")
    if kind == 4:
        tl.atomic_or(words_ptr + index % 50, at, sem="relaxed")
        tl.atomic_xor(words_ptr + index % 50, index, sem="relaxed")
    if kind == 5:
        tl.store(out_ptr + index, x + block)
    if kind == 6:
        tl.store(out_ptr + at, x + tl.load(out_ptr + (at + WIDTH) % (tl.num_programs(0) * WIDTH)))
    if kind == 7:
        tl.store(out_ptr + tl.atomic_add(words_ptr, 1) * WIDTH + lanes, x)
    if kind == 8:
        while tl.atomic_cas(words_ptr, 0, 1) == 1:
            pass
        tl.store(out_ptr + lanes, tl.load(out_ptr + lanes) * 0.99 + x)
        tl.debug_barrier()
        tl.atomic_xchg(words_ptr, 0)
    if kind == 9:
        before = block * 0
        while (before == 0) & (block > 0):
            before = tl.load(words_ptr + block - 1, volatile=True)
        tl.atomic_xchg(words_ptr + block, before * 3 | 1)
    if kind == 10:
        tl.atomic_add(words_ptr, 1)
        while tl.load(words_ptr, volatile=True) < tl.num_programs(0):
            pass
        tl.store(out_ptr + at, x)
    if kind == 11:
        tl.store(out_ptr + at + tl.where(block >= odd_one, 1 << 28, 0), x)
    if kind == 12:
        total = x
        for _ in range(tl.where(block >= odd_one, 1 << 30, 2)):
            total = total * 0.5 + x
        tl.store(out_ptr + at, total)
    if kind == 13:
        tl.atomic_add(out_ptr + index % 50, x, sem="relaxed")
        tl.store(words_ptr + at, tl.load(out_ptr + lanes, mask=block == odd_one, other=0).to(tl.int32))
    if kind == 14:
        tl.store(out_ptr + at, (x.to(tl.float64) / (block - odd_one)).to(tl.float32))
    if kind == 15:
        tl.atomic_add(words_ptr + index % 50, at, sem="relaxed")
        tl.atomic_add(words_ptr + index % 9 + 16384, at, sem="relaxed")


# How many of the blocks the threads must run, at the least. The others depend on timing.
KINDS = {
    "independent": BLOCKS,
    "in place": BLOCKS,
    "rows of bytes that share words": BLOCKS,
    "a sum of floats": BLOCKS,
    "integer atomics that do not commute": BLOCKS,
    "a scatter with repeated indices": 0,
    "each block reads the next one's output": 0,
    "tickets": 0,
    "a lock": 0,
    "look-back": 0,
    "all blocks wait for all": 0,
    "wild addresses in the last blocks": 1,
    "endless loops in the last blocks": 1,
    "one block reads a running sum": 1,
    "one block divides by zero, which AMD's C leaves to numpy": BLOCKS,
    "integer sums, some in cells 64 KiB apart": BLOCKS,
}
FAULTS = {"wild addresses in the last blocks": " writes ", "endless loops in the last blocks": "--step-limit"}


@pytest.fixture
def threaded(monkeypatch):
    """Makes even small launches try threads. Gives a list of how many blocks those ran."""
    ran, run = [], pool.Pool.run

    def counted(self, queue, instructions):
        before = queue.started
        try:
            return run(self, queue, instructions)
        finally:
            ran.append(queue.started - before)

    monkeypatch.setattr(policy, "INSTRUCTIONS_PER_THREAD", 1)
    monkeypatch.setattr(policy, "_MOST_SKIPPED_LAUNCHES", 0)
    monkeypatch.setattr(Runner, "batch_waves", 64)
    monkeypatch.setattr(pool, "_FIRST_TASKS", 1)
    monkeypatch.setattr(pool, "_TASK_INSTRUCTIONS", 1)
    monkeypatch.setattr(pool, "_INSTRUCTIONS_PER_PAGE", 0)
    monkeypatch.setattr(pool.Pool, "run", counted)
    return ran


def digest_events(monkeypatch):
    """Gives a list whose last digests take all events, wherever their batches end."""
    digests, deliver = [], EventStream.deliver

    def digested(stream):
        def edit(batch):
            has_addresses = np.isin(batch.rows["kind"], list(MEMORY_KINDS))[:, None]
            digests[-1][0].update(batch.rows.tobytes())
            digests[-1][1].update(batch.addresses[batch.active() & has_addresses].tobytes())

        stream.edit = edit
        deliver(stream)

    monkeypatch.setattr(EventStream, "deliver", digested)
    return digests


@pytest.mark.parametrize("target", ["gfx942", "h100"])
@pytest.mark.parametrize(
    "analyzers", [("MemoryAnalysis", "BasicBlockAnalysis", "Performance"), ("Sanitize",)], ids=["measured", "checked"]
)
def test_nothing_depends_on_the_number_of_threads(target, analyzers, card_of, threaded, monkeypatch, tmp_path):
    session, found = Session(Settings("emulator", target, str(tmp_path), analyzers, step_limit=5_000)), []
    session.launch = lambda launch: session.engine.instrument(launch).launch(0, launch)
    session.recorder.results = lambda dispatch, analyzers, results: found.append(results)
    session.recorder.samples = lambda kernel, samples: found.append(samples)
    session.recorder.number_of = lambda kernel: 0
    torch.manual_seed(0)
    x, index = torch.randn(SIZE) * 10 ** torch.randint(5, (SIZE,)), torch.randint(SIZE, (SIZE,), dtype=torch.int32)
    outputs = [torch.zeros(2 * SIZE, dtype=dtype) for dtype in (torch.float32, torch.int8, torch.int32)]
    launch, _ = card_of(target).launcher(
        session, blocks_of_a_kind, (x, index, *outputs, 2, ODD_ONE), WIDTH=WIDTH, num_warps=2
    )
    digests = digest_events(monkeypatch)

    def outcome(kind, threads):
        monkeypatch.setenv("LANEPROBE_THREADS", str(threads))
        found.clear(), threaded.clear(), digests.append([hashlib.md5(), hashlib.md5()])
        for output in outputs:
            output.zero_()
        fault = ""
        try:
            launch((BLOCKS,), x, index, *outputs, kind, ODD_ONE, WIDTH)
        except KernelFault as error:
            fault = str(error)
        stored = [hashlib.md5(output.numpy()).digest() for output in outputs]
        return {
            "fault": fault,
            "outputs": stored,
            "events": [part.digest() for part in digests[-1]],
            "results": repr(found),
        }

    for kind, (name, fewest) in enumerate(KINDS.items()):
        is_checked = "Sanitize" in analyzers
        if is_checked and name in FAULTS:
            continue
        # A kernel's first fault under Sanitize changes how its later launches run.
        outcome(kind, 1) if is_checked else None
        expected = outcome(kind, 1)
        assert not threaded and (FAULTS[name] in expected["fault"] if name in FAULTS else not expected["fault"]), name
        for threads in 2, 5:
            assert outcome(kind, threads) == expected, (name, threads)
            assert threaded and ((is_checked and kind > 2) or sum(threaded) >= fewest), (name, threads)


PRINTS = """
    .version 8.0\n.target sm_90\n.address_size 64
    .extern .func (.param .b32 status) vprintf(.param .b64 text, .param .b64 values);
    .global .align 1 .b8 text[4] = {37, 100, 32, 0};
    .visible .entry k() {
        .reg .b32 %r<3>; .reg .b64 %d<3>; .reg .pred %p; .local .align 8 .b8 values[8];
        mov.u32 %r0, %ctaid.x; rem.u32 %r1, %r0, 1000; setp.ne.u32 %p, %r1, 999; @%p ret;
        st.local.u32 [values], %r0; cvta.local.u64 %d0, values; cvta.global.u64 %d1, text;
        { .param .b64 a; .param .b64 b; .param .b32 c;
          st.param.b64 [a], %d1; st.param.b64 [b], %d0; call.uni (c), vprintf, (a, b); }
        ret;
    }"""


@pytest.mark.parametrize("threads", [2, 5])
def test_messages_are_printed_once_and_in_order(threads, threaded, monkeypatch, capsys):
    monkeypatch.setenv("LANEPROBE_THREADS", str(threads))
    run_ptx(PRINTS, grid=5000, block=1)
    assert capsys.readouterr().out == "999 1999 2999 3999 4999 " and sum(threaded)


ADD_BLOCK = """
    mov.u32 %r1, %ctaid.x; mad.lo.u32 %r2, %r1, 32, %r0; mul.wide.u32 %d2, %r2, 4; add.u64 %d2, %d0, %d2;
    ld.global.u32 %r3, [%d2]; add.u32 %r3, %r3, %r1; st.global.u32 [%d2], %r3;"""


def test_clusters_keep_their_events_on_threads(threaded, monkeypatch):
    def events(threads):
        monkeypatch.setenv("LANEPROBE_THREADS", str(threads))
        words = np.zeros(600 * 32, np.uint32)
        body = f"barrier.cluster.arrive; {ADD_BLOCK} barrier.cluster.wait;"
        rows, _, values = observe_ptx(body, words, grid=600, cluster=(3, 1, 1))[2].arrays()
        return words.tolist(), rows.tobytes(), values.tobytes()

    assert events(1) == events(5) and threaded == [600]


@pytest.mark.parametrize(("stride", "races"), [(512, False), (256, True)])
def test_amds_groups_have_their_races_and_their_sums_on_threads(stride, races, threaded, monkeypatch):
    def outcome(threads):
        monkeypatch.setenv("LANEPROBE_THREADS", str(threads))
        words, sums = np.arange(128 * 100, dtype=np.uint32), np.zeros(128, np.uint32)
        body = f"""
            s_mul_i32 s3, s2, {stride}; v_add_u32 v2, s3, v1; global_load_dword v3, v2, s[4:5]; s_waitcnt vmcnt(0);
            v_mad_u32_u24 v3, v3, 3, s2; global_store_dword v2, v3, s[4:5]; global_atomic_add v1, v3, s[6:7] sc1;"""
        faults = detect_amdgcn(body, words, sums, blocks=100)
        return words.tolist(), sums.tolist(), [fault.locations for fault in faults]

    assert (expected := outcome(1)) == outcome(5) and bool(expected[2]) == races and (races or threaded == [100])


def test_ctrl_c_undoes_the_running_window_and_a_fork_can_use_threads(threaded, monkeypatch):
    def interrupt(self):
        replay(self)
        if self._job.blocks:
            raise KeyboardInterrupt

    monkeypatch.setenv("LANEPROBE_THREADS", "3")
    words, replay = np.zeros((4000, 32), np.uint32), pool.Pool._replay
    pointer = ".visible .entry k(.param .u64 a) { .reg .b32 %r<4>; .reg .b64 %d<3>; ld.param.u64 %d0, [a];"
    kernel = load_ptx(f".version 8.0\n.target sm_90\n.address_size 64\n{pointer} mov.u32 %r0, %tid.x; {ADD_BLOCK} }}")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pool.Pool, "_replay", interrupt)
        run_ptx(
            kernel, words.ctypes.data, grid=4000, regions=[words], attach=lambda context: context.memory.find_more(0)
        )
    (done,), blocks = threaded, np.arange(4000)[:, None]
    assert 1 < done < 4000 and (words == blocks * (blocks < done)).all()
    if not (child := os.fork()):
        try:
            run_ptx(kernel, fresh := np.zeros((4000, 32), np.uint32), grid=4000)
            os._exit(0 if (fresh == blocks).all() and threaded[-1] == 4000 else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/job/step", {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, 3),
        ("0::/the/hosts/path", {"cpu.max": "50000 100000"}, 1),
        ("4:cpu,cpuacct:/\n3:memory:/", {"cpu,cpuacct/cpu.cfs_quota_us": "4", "cpu,cpuacct/cpu.cfs_period_us": "1"}, 4),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 256),
    ],
)
def test_a_cgroups_quota_limits_the_cores(memberships, files, expected, tmp_path):
    for name, text in files.items():
        Path(tmp_path, name).parent.mkdir(parents=True, exist_ok=True)
        Path(tmp_path, name).write_text(text + "\n")
    assert cores.quota_in_cores(memberships, tmp_path) == expected


def test_the_default_is_every_core_and_a_bad_number_is_refused(monkeypatch):
    monkeypatch.setenv("LANEPROBE_THREADS", "")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 2, 4})
    monkeypatch.setattr(cores, "_own_quota", lambda: 8)
    assert cores.emulator_threads() == 3
    done = laneprobe("--target", "gfx942", "--", "true", env={"LANEPROBE_THREADS": "many"})
    assert done.returncode == 2 and "LANEPROBE_THREADS must be a number from 1 to 256, and is 'many'" in done.stderr

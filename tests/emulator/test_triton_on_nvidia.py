"""What a Triton program sees of an emulated NVIDIA GPU, through the Python API and in this process."""

import re
import runpy
import subprocess

import pytest
import torch
import triton
import triton.language as tl
from support import PROGRAMS, line_of
from triton.runtime import _allocation
from triton.tools.tensor_descriptor import TensorDescriptor

import laneprobe as api
from laneprobe.cli.main import main
from laneprobe.frontends.triton import assembler
from laneprobe.toolchain.cache import cached

pytestmark = pytest.mark.triton


@triton.jit
def every_other(x_ptr: torch.Tensor, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + 2 * at)  # strided
    tl.store(out_ptr + at, x - tl.max(x))


@pytest.fixture
def allocator():
    """Gives the sizes that Triton asked for."""
    sizes, earlier = [], _allocation._allocator.get()
    triton.set_allocator(lambda size, *_: sizes.append(size) or torch.empty(size, dtype=torch.int8, device="cuda"))
    yield sizes
    triton.set_allocator(earlier)


@pytest.mark.parametrize(("target", "major", "sms", "shared"), [("h200", 9, 132, 232448), ("a100", 8, 108, 166912)])
def test_pytorch_and_triton_describe_the_gpu(target, major, sms, shared):
    with api.emulate(target):
        driver, described = triton.runtime.driver.active, torch.cuda.get_device_properties(0)
        assert torch.version.cuda and torch.version.hip is None and torch.cuda.get_device_capability() == (major, 0)
        assert (
            re.fullmatch(r"NVIDIA [AH]100.* \(emulated\)", torch.cuda.get_device_name())
            and torch.cuda.is_tf32_supported()
        )
        assert tuple(vars(driver.get_current_target()).values()) == ("cuda", 10 * major, 32)
        for_triton = driver.utils.get_device_properties(0)
        assert described.multi_processor_count == for_triton["multiprocessor_count"] == sms
        assert described.shared_memory_per_block_optin == for_triton["max_shared_mem"] == shared


def test_registers_and_spills_are_those_of_the_cubin(tmp_path):
    with api.emulate("h100"):
        kernel = every_other.warmup(torch.float32, torch.float32, 2048, num_warps=2, maxnreg=24, grid=(1,))
        kernel._init_handles()
    (cubin := tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
    usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin], text=True)
    registers, stack = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    assert (kernel.n_regs, kernel.n_spills) == (registers, stack // 4) and stack and kernel.n_max_threads == 1024


def test_one_kernel_is_measured_on_both_vendors_and_compared(tmp_path, capsys):
    used = {}
    for target, wave_size in (("h100", 32), ("gfx942", 64)):
        with api.profile(target=target, output=tmp_path / target) as profile:
            x, out = torch.randn(1024, device="cuda"), torch.empty(512, device="cuda")
            every_other[(2,)](x, out, 256, num_warps=256 // wave_size)
            rows = x[::2].view(2, 256)
            assert torch.equal(out, (rows - rows.amax(1, True)).flatten())
        (load,) = [
            access
            for access in profile.accesses()
            if access.site.place.frame.line == line_of(__file__, "# " + "strided")
        ]
        used[target] = load.used, load.ideal
    # The 4,096 bytes of `x` are 128 sectors, or 32 cache lines.
    assert used == {"h100": (128, 64), "gfx942": (32, 16)}
    assert main(["diff", str(tmp_path / "gfx942"), str(tmp_path / "h100")]) == 0
    assert "gfx942 (emulator) -> sm_90 (emulator)" in capsys.readouterr().out


@triton.jit
def padded_copy(source, out_ptr, ROWS: tl.constexpr):
    out = tl.make_tensor_descriptor(out_ptr, [ROWS, 32], [32, 1], [8, 32])
    out.store([8 * tl.program_id(0), 0], source.load([8 * tl.program_id(0), 0]))


@pytest.mark.parametrize("target", ["h100", "a100"])
def test_tensor_descriptors_of_the_host_and_the_device(target, allocator):
    with api.profile(target=target):
        x, out = torch.randn(13, 40, device="cuda")[:, :20], torch.ones(16, 32, device="cuda")
        padded_copy[(2,)](TensorDescriptor.from_tensor(x, [8, 32]), out, 16)
    assert torch.equal(out, torch.nn.functional.pad(x, (0, 12, 0, 3)))
    # Only TMA needs memory for a tensor map: 128 bytes in each block.
    assert allocator == [2 * 128] * (target == "h100")


def test_a_launch_that_the_gpu_would_refuse_is_refused():
    with api.emulate("h100"):
        x = torch.zeros(16, 32, device="cuda")
        with pytest.raises(RuntimeError, match="no allocator was set"):
            padded_copy[(2,)](TensorDescriptor.from_tensor(x, [8, 32]), x, 16)
        with pytest.raises(RuntimeError, match="65,535"):
            every_other[(1, 65536)](x, x, 256)


@pytest.mark.parametrize("name", ["clusters", "cooperative"])
def test_hoppers_launch_options(name):
    with api.profile(target="h100"):
        launch, out, expected = runpy.run_path(PROGRAMS / "hopper.py")["cases"]("cuda", 300)[name]()
        launch()
    assert torch.equal(out, expected)


@triton.jit(debug=True)
def complain(x_ptr):
    x = tl.load(x_ptr + tl.arange(0, 2))
    tl.device_print("x", x)
    tl.device_assert(x < 8, "too large")


def test_a_kernel_prints_and_asserts(capfd):
    with api.emulate("h100"), pytest.raises(RuntimeError, match="too large"):
        complain[(1,)](torch.tensor([7, 9], dtype=torch.int32, device="cuda"), num_warps=1)
    assert {"pid (0, 0, 0) idx (0) x: 7", "pid (0, 0, 0) idx (1) x: 9"} <= set(capfd.readouterr().out.splitlines())


def test_it_needs_a_c_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", "")
    with pytest.raises(api.LaneprobeError, match=r"^emulating sm_90 needs a C compiler"):
        api.emulate("h100")


def test_a_long_kernel_is_assembled_again_while_triton_compiles_it(monkeypatch, tmp_path):
    monkeypatch.setattr(assembler, "_LONG_LINES", 10)
    monkeypatch.setattr(assembler, "cached", lambda _, *rest: cached(tmp_path, *rest))
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    monkeypatch.setattr(assembler, "in_background", lambda job: job())
    start, assembled = subprocess.Popen, []

    def noting(command, **options):
        assembled.extend(word for word in command if str(word).endswith(".ptx"))
        return start(command, **options)

    monkeypatch.setattr(subprocess, "Popen", noting)
    with api.profile(target="h100") as profile:
        x = torch.zeros(64, device="cuda")
        every_other.warmup(x, x, 32, num_warps=1, grid=(1,))
        assert len(assembled) == 2
        every_other[(1,)](x, torch.empty_like(x), 32, num_warps=1)
    assert len(assembled) == 2
    assert {site.may_differ for site in profile.sites(next(profile.dispatches())).values()} == {None}

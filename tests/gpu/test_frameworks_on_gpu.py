"""Frameworks that compile their kernels while the program runs. Each reads every 32nd element of an array."""

import importlib.util
import subprocess

import pytest
from support import PYTHON, laneprobe

pytestmark = [pytest.mark.gpu, pytest.mark.no_fork]

PROGRAMS = {
    "cupy": """
import cupy
source = 'extern "C" __global__ void pick(const float* x, float* y) {\\n  y[threadIdx.x] = x[threadIdx.x * 32];\\n}'
y = cupy.zeros(256, "f")
cupy.RawKernel(source, "pick")((1,), (256,), (cupy.arange(8192, dtype="f"), y))
print(y.get().sum())
""",
    "jax": """
import jax, numpy
print(numpy.asarray(jax.jit(lambda x: x[::32] * 1.0001)(numpy.arange(1 << 20, dtype="f"))).sum())
""",
}


@pytest.mark.parametrize("framework", PROGRAMS)
def test_its_kernel_is_measured_after_a_plain_run_has_filled_its_cache(framework):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"needs {framework}")
    command = PYTHON, "-c", PROGRAMS[framework]
    plain = subprocess.run(command, capture_output=True, text=True, check=True)
    done = laneprobe("-a", "MemoryAnalysis", "--", *command)
    assert done.stdout.startswith(plain.stdout) and "stride of 128 bytes" in done.stdout, done.stderr
    assert framework == "jax" or "y[threadIdx.x] = x[threadIdx.x * 32];" in done.stdout

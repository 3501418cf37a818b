"""Kernels that run clean until they are screened, and then have faults. It prints a digest of all that they stored.

python late_faults.py [warm] [NAME ...]     With `warm`, the host waits for no launch, as in a long run.
"""

import sys
import zlib

import torch
import triton
import triton.language as tl

from laneprobe.engines.nvidia import fault_collector, screened_launches
from laneprobe.engines.ptx.checks import follower

CLEAN_LAUNCHES, WIDTH = 5, 256
nan, inf = float("nan"), float("inf")
STORIES = {}


def story(function):
    STORIES[function.__name__] = function


def ones(size=2 * WIDTH, dtype=torch.float32, **changed):
    """A keyword such as `at5` sets that element."""
    tensor = torch.ones(size, dtype=dtype)
    for place, value in changed.items():
        tensor[int(place.removeprefix("at"))] = value
    return tensor.to("cuda")


def late(kernel, clean, *faulty):
    """Each of `clean` and `faulty` gives a launch's arguments. Each faulty launch is made twice."""
    for make in [clean] * CLEAN_LAUNCHES + [make for own in faulty for make in (own, own)] + [clean]:
        kernel[(2,)](*(arguments := make()))
        stored = (argument.cpu().view(torch.uint8).numpy() for argument in arguments if torch.is_tensor(argument))
        print(kernel.__name__, [zlib.crc32(data) for data in stored])


@triton.jit
def places():
    return tl.program_id(0) * 256 + tl.arange(0, 256)


@triton.jit(do_not_specialize=["shift"])
def root(x_ptr, out_ptr, shift, scale):
    x = tl.load(x_ptr + places() + shift)
    tl.store(out_ptr + places(), tl.sqrt(x) * scale)


@story
def by_data_size_and_scalar():
    late(
        root,
        lambda: (ones(), ones(), 0, 2.0),
        lambda: (ones(at300=-1, at7=nan), ones(), 0, 3.0),
        lambda: (ones(at9=1e38), ones(), 0, 1e30),
        lambda: (ones(at9=inf), ones(), 0, 2.0),
        lambda: (ones(500), ones(), 0, 2.0),
        lambda: (ones(), ones(510), 0, 2.0),
        lambda: (ones(), ones(), 1, 2.0),
        lambda: (ones(1024)[:508], ones(), 0, 2.0),
    )


@story
def with_a_new_scalar_each_time():
    usual, screened_launches._MOST_SCALARS = screened_launches._MOST_SCALARS, 4
    for shift in range(2, 9):
        root[(2,)](ones(600), ones(), shift, 2.0)
    late(root, lambda: (ones(600), ones(), 88, 2.0), lambda: (ones(600), ones(), 89, 2.0))
    screened_launches._MOST_SCALARS = usual


@story
def in_place_by_its_arguments():
    late(root, lambda: (x := ones(), x, 0, 2.0), lambda: (x := ones(at300=-1), x, 0, 2.0))


@triton.jit
def normalize(x_ptr):
    x = tl.load(x_ptr + places()).to(tl.float32)
    tl.store(x_ptr + places(), x / tl.sqrt(tl.sum(x)))


@story
def in_place_through_a_reduction():
    half = torch.bfloat16
    late(normalize, lambda: [ones(dtype=half)], *(lambda x=x: [ones(dtype=half, at400=x)] for x in (-999, nan, -255)))


@triton.jit
def repeated_log(x_ptr, times):
    for _ in range(times):
        tl.store(x_ptr + places(), tl.log(tl.load(x_ptr + places())) + 1)


@story
def in_place_in_a_loop():
    late(repeated_log, lambda: (ones(), 3), lambda: (ones(at3=0.3), 3))


@triton.jit
def scatter(x_ptr, index_ptr, sums_ptr):
    index = tl.load(index_ptr + places())
    tl.atomic_add(sums_ptr + index, tl.load(x_ptr + index))


@story
def indices_and_atomics():
    def indices(last):
        return torch.tensor([*range(2 * WIDTH - 1), last], dtype=torch.int32).to("cuda")

    late(
        scatter,
        lambda: (ones(), indices(511), ones()),
        lambda: (ones(), indices(512), ones()),
        lambda: (ones(at5=3e38), indices(511), ones(at5=3e38)),
        lambda: (ones(at5=nan), indices(-1), ones()),
    )


@triton.jit
def masked(x_ptr, out_ptr):
    x = tl.load(x_ptr + places())
    tl.store(out_ptr + places(), tl.where(x > 0, tl.log(x), -float("inf")))


@story
def deliberate_infinities():
    late(masked, lambda: (ones(), ones()), lambda: (ones(at3=-1, at400=nan), ones()))
    late(masked, lambda: (ones(600, at3=-1), ones()), lambda: (ones(600, at3=-1, at4=inf), ones()))


@triton.jit
def long_gather(x_ptr, index_ptr, out_ptr, visits_ptr):
    x = tl.load(x_ptr + tl.load(index_ptr + places()))
    tl.store(out_ptr + places(), tl.log(x))
    tl.atomic_add(visits_ptr + places(), 1)


@story
def a_long_kernel():
    def arguments(x, index=1):
        return x, ones(dtype=torch.int32, at300=index), ones(), ones(dtype=torch.int32)

    usual, follower._LONG_STATEMENTS = follower._LONG_STATEMENTS, 0
    late(long_gather, lambda: arguments(ones()), lambda: arguments(ones(at1=-1)), lambda: arguments(ones(), 512))
    follower._LONG_STATEMENTS = usual


def in_graphs():
    """As under `torch.compile`, one launch comes before the capture."""
    x, index, visits = ones(), ones(dtype=torch.int32), ones(dtype=torch.int32)
    roots, logs, graph = ones(), ones(), torch.cuda.CUDAGraph()

    def launch():
        follower._LONG_STATEMENTS = 1 << 20
        root[(2,)](x, roots, 0, 2.0)
        follower._LONG_STATEMENTS = 0
        long_gather[(2,)](x, index, logs, visits)

    launch()
    with torch.cuda.graph(graph):
        launch()
    for value in (1, -1, 1, -1, 1):
        x[1] = value
        graph.replay()
        print(roots.sum().item(), logs.sum().item(), visits.sum().item())


def noting(build):
    def build_noted(code, *parts):
        ptx = build(code, *parts)
        print("built", build.__name__, ptx.count("$lp_second_body:"), file=sys.stderr)
        return ptx

    return build_noted


screened_launches.screened = noting(screened_launches.screened)
screened_launches.screen_alone = noting(screened_launches.screen_alone)
if "warm" in sys.argv:
    sys.argv.remove("warm")
    fault_collector._AWAITED, fault_collector._LAUNCHES_PER_READING = 0, 1
for name in sys.argv[1:] or STORIES:
    (STORIES.get(name) or globals()[name])()

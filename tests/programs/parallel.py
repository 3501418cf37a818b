"""Programs of several processes. Each launch has as many blocks as its argument says.   python parallel.py NAME"""

import itertools
import multiprocessing
import os
import sys

import torch
import torch.distributed as dist
from features import increment


def launch(blocks):
    x = torch.zeros(256 * blocks, device="cuda")
    increment[(blocks,)](x, BLOCK=256)
    assert (x == 1).all()


def test_one_launch():
    launch(3)


def pools():
    """Leaving a pool's `with` block kills its workers."""
    launch(1)
    for method, grids in (("fork", (2, 3)), ("spawn", (4,))):
        with multiprocessing.get_context(method).Pool(len(grids)) as pool:
            pool.map(launch, grids)


def ranks():
    """As most training scripts start."""
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    launch(1 + dist.get_rank())
    total = torch.ones(1, device="cuda")
    dist.all_reduce(total)
    assert total.item() == 2
    dist.destroy_process_group()


def forever():
    for launches in itertools.count(1):
        launch(1)
        print(launches, flush=True)


if __name__ == "__main__":
    launch(int(sys.argv[1])) if sys.argv[1].isdigit() else globals()[sys.argv[1]]()

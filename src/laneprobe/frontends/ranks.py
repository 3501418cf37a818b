"""Which rank of a parallel job a process is."""

import os
import sys

# The rank's variable and the job size's. A launcher that starts under another comes before it.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PALS_RANKID", "PALS_LOCAL_SIZE"),
    ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMIX_RANK", ""),
)


def launched_as() -> tuple[int | None, bool]:
    """The rank that a launcher gave, and whether it started others."""
    for rank_name, size_name in _LAUNCHERS:
        if (rank := _number(rank_name)) is not None:
            return rank, rank > 0 or (_number(size_name) or 0) > 1
    return None, False


def own_rank() -> int | None:
    """PyTorch knows it even where no launcher was used."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and hasattr(distributed, "get_rank") and distributed.is_initialized():
        return int(distributed.get_rank())
    return launched_as()[0]


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else None

"""Has the Triton kernels that have a cause compiled again, and stores what that shows in the profile."""

from collections.abc import Sequence
from pathlib import Path

from laneprobe.analyzers.performance.requests import KernelRequest
from laneprobe.errors import saying_if_slow
from laneprobe.frontends.triton.variants.recipe import CACHE_PART
from laneprobe.frontends.triton.variants.searches import MOST_SECONDS, search
from laneprobe.profiles import stored_records
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.toolchain.cache import part_of, usable_cache


def add_variants(builder: ProfileBuilder, shards: Path, requests: Sequence[KernelRequest]) -> bool:
    """Gives whether there were any."""
    if not requests:
        return False
    cache = part_of(usable_cache(str(shards)), CACHE_PART)
    with saying_if_slow(f"compiling variants to confirm advice, for up to {MOST_SECONDS} s"):
        found = search([(each.key, each.request) for each in requests], cache)
    rows = [
        (each.kernel_id, type(variants).__name__, stored_records.encode(variants))
        for each, variants in zip(requests, found, strict=True)
        if variants
    ]
    builder.add_rows("kernel_records", rows)
    return bool(rows)

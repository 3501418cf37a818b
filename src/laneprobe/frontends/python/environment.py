"""The variables that make a Python program attach to laneprobe."""

import os
from pathlib import Path

from laneprobe.frontends.settings import VARIABLE, Settings


def variables(settings: Settings) -> dict[str, str]:
    boot = str(Path(__file__).with_name("boot"))
    added = {
        VARIABLE: settings.encode(),
        "LANEPROBE_WATCH": os.path.join(boot, "watch.py"),
        "PYTHONPATH": os.pathsep.join(filter(None, (boot, os.environ.get("PYTHONPATH")))),
    }
    if settings.engine != "emulator":
        # Otherwise torch.compile launches its kernels without Triton, and they would go unseen.
        added["TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER"] = "0"
    return added

"""Called inside the profiled process, just after it has imported Triton or PyTorch."""

import sys

from laneprobe.errors import LaneprobeError, say
from laneprobe.frontends.settings import Settings


def attach(package: str) -> None:
    settings = Settings.from_environment()
    try:
        if package == "triton":
            from laneprobe.frontends.triton.hooks import install

            install(settings)
        elif settings.engine == "emulator":
            from laneprobe.frontends.python.torch_device import present_cpu_as_cuda

            present_cpu_as_cuda(settings.target)
    except ImportError as error:
        # As an ImportError it would pass for a missing Triton, which many programs quietly do without.
        if error.name in ("numpy", "ml_dtypes"):
            message = (
                f"the program's Python lacks {error.name}: run {sys.executable} -m pip install 'numpy>=2' ml_dtypes"
            )
        else:
            message = f"cannot attach to {package}: {error}"
        say(message)
        raise LaneprobeError(message) from error

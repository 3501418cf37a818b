"""Choosing between the GPU and the emulator, and saying which it is."""

import os
from pathlib import Path

from laneprobe.cores import emulator_threads
from laneprobe.drivers.cuda import first_gpu
from laneprobe.engines.registry import engine_for
from laneprobe.errors import UsageError, say
from laneprobe.frontends.native.program_targets import amd_code_of, chosen_target, wrong_target
from laneprobe.frontends.native.programs import is_cuda_program, is_hip_program
from laneprobe.run.amd_devices import Gpu, installed_gpus, visibility_settings, visible_gpus
from laneprobe.session.settings import DEFAULT_TARGET, EMULATED_GPU_VARIABLE, emulated_gpu
from laneprobe.targets import amd
from laneprobe.targets.names import TARGETS, find_target, rdna_warning
from laneprobe.toolchain.compiler import c_compiler

_KNOWN = "laneprobe knows gfx90a, gfx942 and gfx950"
_KFD, _TOPOLOGY = Path("/dev/kfd"), Path("/sys/class/kfd/kfd/topology/nodes")


def emulated_target(name: str | None) -> str:
    target = find_target(DEFAULT_TARGET if name is None else name)
    if target not in TARGETS:
        known = ", ".join(emulated.name for emulated in TARGETS)
        raise UsageError(f"cannot emulate the target {name!r}: the emulator runs {known}")
    if target.vendor == "nvidia" and not c_compiler():
        raise UsageError(f"emulating {target.name} needs a C compiler, and there is no cc, gcc or clang on PATH")
    # A bad number is refused before the program starts.
    emulator_threads()
    return target.name


def choose_engine(wanted: str, target: str | None, program: str = "") -> tuple[str, str]:
    """The engine, and the name of its target."""
    if wanted == "gpu" and target is not None:
        raise UsageError("--target says what to emulate, so it cannot go with --engine gpu")
    why, vendor = "", "amd" if is_hip_program(program) else "nvidia" if is_cuda_program(program) else None
    if wanted != "emulator" and target is None:
        if name := emulated_gpu():
            if find_target(name := emulated_target(name)).vendor != "amd":
                raise UsageError(f"{EMULATED_GPU_VARIABLE} must name an AMD GPU; to emulate {name}, give --target")
            say(f"engine amd, target {name} (an emulated GPU, by {EMULATED_GPU_VARIABLE})")
            return engine_for("amd"), name
        if (gpu := first_gpu()) and vendor != "amd":
            say(f"engine nvidia, target sm_{gpu.capability} ({gpu.name})")
            return engine_for("nvidia"), f"sm_{gpu.capability}"
        name, obstacle = amd_gpu()
        if name and vendor != "nvidia":
            say(f"engine amd, target {name}")
            return engine_for("amd"), name
        why = obstacle or ("a HIP program cannot run on an NVIDIA GPU" if gpu else "no GPU was found")
        why = "a CUDA program cannot run on an AMD GPU" if name else why
        if wanted == "gpu":
            raise UsageError(f"--engine gpu: {why}; use --engine emulator")
    name = emulated_target(chosen_target([program], vendor, DEFAULT_TARGET) if vendor and target is None else target)
    if vendor and find_target(name).vendor != vendor:
        raise UsageError(wrong_target(vendor, name))
    say(f"engine emulator, target {name}" + f" ({why})" * bool(why))
    if find_target(name).vendor == "amd":
        in_use = [gpu.processor for gpu in visible_gpus(_installed())]
        warning = rdna_warning([] if amd_gpu()[0] else [*in_use, *(amd_code_of(program) if vendor else ())])
        if warning and warning not in why:
            say(warning)
    return engine_for(None), name


def _installed() -> list[Gpu]:
    return installed_gpus(_TOPOLOGY, _KFD.with_name("dri")) if _KFD.exists() else []


def amd_gpu() -> tuple[str | None, str | None]:
    """The target of the first GPU that can be used, or else why one that is there cannot."""
    installed = _installed()
    found = [gpu.processor for gpu in visible_gpus(installed)]
    if installed and not found:
        return None, f"{visibility_settings()} leaves no AMD GPU"
    known = [name for name in found if name in {target.name for target in amd.TARGETS}]
    if found and not known:
        return None, f"the AMD GPU is a {found[0]}; {rdna_warning(found) or _KNOWN}"
    if not known:
        return None, None
    if not os.access(_KFD, os.R_OK | os.W_OK):
        return None, f"this user may not open {_KFD}, so the AMD GPU cannot be used"
    return known[0], None

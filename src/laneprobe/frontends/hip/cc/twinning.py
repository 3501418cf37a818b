"""Makes the twin of a code object that has just been linked."""

import re

from laneprobe.engines.amd.checks.kernel import add_checks
from laneprobe.engines.amd.rewrite import instrument
from laneprobe.engines.amd.syntax import NAME
from laneprobe.engines.objects.code_object import CodeObject
from laneprobe.engines.objects.elf import Elf
from laneprobe.errors import LaneprobeError, say
from laneprobe.frontends.hip.cc.compiling import Job
from laneprobe.frontends.hip.cc.sharing import share
from laneprobe.frontends.hip.cc.toolchain import Toolchain
from laneprobe.frontends.hip.cc.twin import Twin, carrying
from laneprobe.measurements.selection import Selection
from laneprobe.targets.names import find_target

_GLOBAL = re.compile(f"@{NAME}")
_FUNCTION = re.compile(rf"^define [^@\n]*(@{NAME}).*?^}}$", re.MULTILINE | re.DOTALL)
_FOR_THE_LOADER = re.compile(r"^@llvm\.(?:used|compiler\.used|global_[cd]tors) = .*$", re.MULTILINE)
_USES_LDS = re.compile(r"addrspace\(3\) @|@llvm\.amdgcn\.lds\.kernel\.id")
_INDIRECT_LDS = "it calls through a pointer, and a device function of its module uses shared memory"


def with_twin(image: bytes, toolchain: Toolchain, job: Job) -> bytes:
    """No failure here may fail the build. It is told now, and again in the report of each kernel that it concerns."""
    what = "a code object"
    try:
        code = CodeObject(image)
        what = f"the {code.processor} code of {toolchain.source}"
        return carrying(image, _twin(code, toolchain, job)) if code.kernel_symbols else image
    except Exception as error:
        cause = str(error) if isinstance(error, LaneprobeError) else f"a fault of laneprobe's, {error!r}"
        say(f"no probes were added to {what}: {cause}")
        return carrying(image, Twin(obstacle=f"`laneprobe cc` could not add probes to it: {cause}"))


def _twin(code: CodeObject, toolchain: Toolchain, job: Job) -> Twin:
    target, plain = find_target(code.processor), toolchain.optimised_ir()
    probed = instrument(
        plain,
        target,
        lambda text: toolchain.assembly(text, code.target),
        kernels=[symbol for symbol in code.kernel_symbols if not symbol.startswith("amdgcn.device.")],
        selection=Selection(job.scope),
        add_checks=add_checks,
    )
    functions = {found[1]: found[0] for found in _FUNCTION.finditer(probed.text)}
    # The callee would be the original's, and look for its shared memory where the original kernel keeps it.
    is_risky = any(_USES_LDS.search(text) and " amdgpu_kernel " not in text for text in functions.values())
    obstacles = {
        symbol: _INDIRECT_LDS
        for symbol, kernel in probed.kernels.items()
        if is_risky and any(gap.instruction == "call" for gap in kernel.gaps)
    }
    kernels = {symbol: kernel for symbol, kernel in probed.kernels.items() if symbol not in obstacles}
    text, shared = share(_with_only(probed.text, functions, {one.symbol for one in kernels.values()}), code.variables)
    image = toolchain.code_object(text, code.target)
    used = {relocation.symbol.name for relocation in Elf(image).relocations()}
    return Twin(image, kernels, [name for name in shared if name in used], obstacles, job.spelled_scope)


def _with_only(text: str, functions: dict[str, str], kernels: set[str]) -> str:
    """And the functions that they or data name. Constructors go too, as they ran when the original was loaded."""
    text = _FOR_THE_LOADER.sub("", text)
    pending = [name for name in functions if name[1:].strip('"') in kernels] + _GLOBAL.findall(_FUNCTION.sub("", text))
    kept = set()
    while pending:
        if (name := pending.pop()) in functions and name not in kept:
            kept.add(name)
            pending += _GLOBAL.findall(functions[name])
    return _FUNCTION.sub(lambda found: found[0] * (found[1] in kept), text)

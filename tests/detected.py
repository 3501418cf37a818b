"""Runs a few statements of either instruction set under Sanitize, with its detectors."""

import tempfile
from contextlib import ExitStack, suppress

from both_paths import library
from ptx_emulation import run_ptx

from laneprobe.engines.detectors.detection import detected_kinds
from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.detection import detecting
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.measurer import Observations
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.ptx.instruction_set import Ptx
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.targets.names import find_target
from laneprobe.toolchain.cache import usable_cache

CACHE = usable_cache(tempfile.gettempdir())


def detect_ptx(body, *arrays, blocks=1, threads=64, cluster=1, cooperative=False, may_fail=False, chosen=None):
    """The detectors' faults. Line N of the body is line N of their sites.

    The registers are `%r`, `%d` and `%p`. %r0 is the thread, %r1 the block, %r2 the address of `tile`, which is shared,
    and %d0 and %d1 are the arrays. `chosen` is a filter's span of blocks.
    """
    loads = "".join(f"ld.param.u64 %d{at}, [a{at}];" for at in range(len(arrays)))
    lines = "".join(f"\n.loc 1 {number} 1\n{line}" for number, line in enumerate(body.strip().splitlines(), 1))
    text = f"""
        .version 8.1\n.target sm_90a\n.address_size 64
        .visible .entry k({", ".join(f".param .u64 a{at}" for at in range(len(arrays)))}) {{
            .reg .b32 %r<20>; .reg .b64 %d<10>; .reg .pred %p<4>; .shared .align 1024 .b8 tile[8192];
            mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x; mov.u32 %r2, tile; {loads} {lines}
            ret;
        }}
        .file 1 "k.cu"\n"""
    code = HostPtx(name="k", text=text, assemble=None, facts=None)
    kernel = Ptx(code, find_target("h100"), CACHE).load(Observations(events=detected_kinds()))
    shape, found = GridLaunch((blocks, 1, 1), (threads, 1, 1), (), cluster=(cluster, 1, 1)), []
    with suppress(*[KernelFault] * may_fail), ExitStack() as stack:

        def attach(context):
            found.append(stack.enter_context(detecting(kernel, shape, context, (), CACHE, blocks=(chosen, None, None))))

        run_ptx(
            kernel, *arrays, grid=blocks, block=threads, cluster=shape.cluster, cooperative=cooperative, attach=attach
        )
    return found[0].faults


def detect_amdgcn(body, *arrays, blocks=1, threads=128, target="gfx950", compiled=True):
    """As `detect_ptx`. Statements end in `;`. v0 is the thread, v1 is 4 times that, and s2 is the block.

    The arrays are in s[4:5] and s[6:7].
    """
    lines = "".join(f"\n.loc 1 {number} 1\n{line}" for number, line in enumerate(body.strip().splitlines(), 1))
    code = f"s_load_dwordx4 s[4:7], s[0:1], 0; v_lshlrev_b32 v1, 2, v0; {lines}; s_endpgm".replace(";", "\n")
    descriptor = ".amdhsa_user_sgpr_kernarg_segment_ptr 1\n.amdhsa_system_sgpr_workgroup_id_x 1"
    fields = "".join(f".offset: {8 * at} .size: 8 .value_kind: global_buffer\n" for at in range(2))
    program = read_assembly(
        f'.file 1 "k.hip"\nk:\n{code}\n.amdhsa_kernel k\n{descriptor}\n.amdgpu_metadata\n{fields}', "k"
    )
    kernel = AmdgcnExecutable(
        program, find_target(target), library=library() if compiled else None, events=detected_kinds()
    )
    starts = [*(array.ctypes.data for array in arrays), 0, 0][:2]
    shape = GridLaunch((blocks, 1, 1), (threads, 1, 1), [start.to_bytes(8, "little") for start in starts], 8192)
    context = LaunchContext(AddressSpace(Region.of_host("", array.ctypes.data, array.nbytes) for array in arrays))
    with detecting(kernel, shape, context, (), CACHE) as detection:
        kernel.run(shape, context, 100_000)
    return detection.faults

"""Compile the demo's kernels with the installed Triton, and store their assembly in the package."""

import os
import re

import triton
from triton.backends.compiler import GPUTarget

from laneprobe.demo import kernels, story
from laneprobe.targets.amd import TARGETS

for target in TARGETS:
    for name, (constexpr, _) in story.KERNELS.items():
        signature = {"x_ptr": "*fp32", "out_ptr": "*fp32", "height": "i32", "width": "i32", constexpr: "constexpr"}
        # What a launch would find: aligned sizes, and tensors under 2 GiB.
        attributes = {
            (at,): [["tt.divisibility", 16], *([["tt.pointer_range", 32]] if at < 2 else [])] for at in range(4)
        }
        source = triton.compiler.ASTSource(getattr(kernels, name), signature, {constexpr: story.TILE}, attributes)
        kernel = triton.compile(source, GPUTarget("hip", target.name, 64), {"num_warps": story.WARPS})
        assert kernel.metadata.shared <= story.LDS_BYTES
        text = re.sub(
            r"\t\.section\t\.debug_abbrev.*?(?=\t\.amdgpu_metadata)", "", kernel.asm["amdgcn"], flags=re.DOTALL
        )
        text = text.replace(f'"{story.FOLDER}"', story.FOLDER_MARK).replace(
            os.path.dirname(triton.__file__), "<site>/triton"
        )
        story.assembly_path(name, target.name).write_text(text)

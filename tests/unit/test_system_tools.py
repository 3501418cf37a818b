"""The vendors' tools for an emulated GPU, read as AITER, bitsandbytes, FlagGems, SGLang and vLLM read them."""

import ctypes
import os
import re
import subprocess
import sys
from types import ModuleType

from laneprobe.frontends.patches import undone_after
from laneprobe.frontends.system_tools import commands, libraries
from laneprobe.frontends.system_tools.description import describe
from laneprobe.frontends.system_tools.environment import tool_variables
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target, roomier_targets

H100, MI300X = find_target("h100"), find_target("mi300x")


def answer(target, line):
    name, *words = line.split()
    return "\n".join(commands.COMMANDS[target.vendor][name](describe(target), words))


def test_the_commands_describe_the_target():
    agents = re.split(r"Agent\s*\d+", answer(MI300X, "rocminfo"))
    assert re.findall(r"Name:\s+(gfx\w+)", agents[2]) == ["gfx942"] and "gfx" not in agents[0] + agents[1]
    assert re.search(r"Device Type:\s+GPU.*Compute Unit:\s+304\n", agents[2], re.DOTALL)
    assert answer(MI300X, "rocm_agent_enumerator -name") == "gfx942:sramecc+:xnack-"
    assert '"GFX Version": "gfx942"' in answer(MI300X, "rocm-smi --showproductname --json")
    assert "        TARGET_GRAPHICS_VERSION: gfx942" in answer(MI300X, "amd-smi static --asic")
    query = "nvidia-smi -i 0 --query-gpu=name,compute_cap,clocks.max.sm --format=csv"
    assert answer(H100, query + ",noheader,nounits") == "NVIDIA H100 80GB HBM3 (emulated), 9.0, 1980"
    assert answer(H100, query).split("\n")[0] == "name, compute_cap, clocks.max.sm [MHz]"


def test_only_the_targets_vendor_answers_and_only_what_it_knows(tmp_path, monkeypatch):
    (real := tmp_path / "nvidia-smi").write_text("#!/bin/sh\n")
    real.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    variables = tool_variables(Settings("emulator", "gfx942", str(tmp_path), cache=str(tmp_path / "it's here")))
    script = "rocminfo | grep gfx -A 100 | grep 'Pool 1' -A 5 | grep Size: ; nvidia-smi || rocm-smi --setfan 9"
    done = subprocess.run(script, shell=True, env=variables, capture_output=True, text=True)
    assert done.stdout.split()[1].startswith(f"{describe(MI300X).memory_bytes >> 10}(")
    assert done.returncode == 2 and done.stderr.splitlines() == [
        "laneprobe: nvidia-smi: the program has only an emulated gfx942",
        "laneprobe: rocm-smi: it does not answer --setfan for an emulated GPU",
    ]


def test_the_management_libraries_describe_the_target():
    pynvml, name, major, minor = ModuleType("pynvml"), ctypes.create_string_buffer(96), ctypes.c_int(), ctypes.c_int(7)
    with undone_after():
        libraries.attach_nvml(pynvml, H100)
        nvml, handle = pynvml.nvmlLib, ctypes.c_void_p()
        assert nvml.nvmlDeviceGetName(handle, name, ctypes.c_uint(96)) == 0 and name.value.startswith(b"NVIDIA H100")
        nvml.nvmlDeviceGetCudaComputeCapability(handle, ctypes.byref(major), ctypes.byref(minor))
        assert (major.value, minor.value) == (9, 0)
        assert nvml.nvmlDeviceGetHandleByIndex_v2(ctypes.c_uint(1), ctypes.byref(handle)) != 0
        libraries.add_amdsmi(MI300X)
        import amdsmi

        (gpu,) = amdsmi.amdsmi_get_processor_handles()
        assert amdsmi.amdsmi_get_gpu_asic_info(gpu)["target_graphics_version"] == "gfx942"
    assert "amdsmi" not in sys.modules


def test_too_much_shared_memory_names_the_targets_that_hold_it():
    assert roomier_targets(64 << 10, MI300X) == ""
    assert roomier_targets(96 << 10, MI300X, "amd") == "; --target gfx950 (160 KiB) would hold that much"
    assert roomier_targets(200 << 10, MI300X) == "; --target sm_90 (227 KiB) would hold that much"
    assert roomier_targets(256 << 10, H100) == "; no target holds more than 227 KiB"

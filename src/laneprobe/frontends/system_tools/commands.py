"""`nvidia-smi`, `rocminfo`, `rocm_agent_enumerator`, `rocm-smi` and `amd-smi` for an emulated GPU.

Each answers the questions that identify a GPU, in the real command's layout, and fails on any other.
"""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from laneprobe.errors import UsageError, say
from laneprobe.frontends.system_tools.description import BUS, CUDA_VERSION, Gpu, describe
from laneprobe.targets.amd_properties import MOST_THREADS, SIMDS, WAVES_PER_SIMD
from laneprobe.targets.names import find_target

_AMD = "Advanced Micro Devices, Inc. [AMD/ATI]"


def _unknown(word: str) -> UsageError:
    return UsageError(f"it does not answer {word} for an emulated GPU")


def _nvidia_fields(gpu: Gpu) -> dict[str, tuple[object, str]]:
    """The value and the unit of each field of `--query-gpu`."""
    mebibytes = gpu.memory_bytes >> 20
    by_names = {
        "index": (0, ""),
        "count": (1, ""),
        "name gpu_name": (gpu.name, ""),
        "uuid gpu_uuid": (gpu.uuid, ""),
        "pci.bus_id gpu_bus_id": (f"0000{BUS}", ""),
        "driver_version": (gpu.driver, ""),
        "compute_cap": ("{}.{}".format(*gpu.capability), ""),
        "compute_mode": ("Default", ""),
        "mig.mode.current": ("Disabled", ""),
        "memory.total memory.free": (mebibytes, "MiB"),
        "memory.used memory.reserved": (0, "MiB"),
        "utilization.gpu utilization.memory": (0, "%"),
        "clocks.sm clocks.current.sm clocks.max.sm clocks.gr clocks.max.graphics": (gpu.megahertz, "MHz"),
        "clocks.mem clocks.current.memory clocks.max.mem clocks.max.memory": (gpu.memory_megahertz, "MHz"),
        "temperature.gpu power.draw power.limit power.max_limit fan.speed pstate serial": ("[N/A]", ""),
    }
    return {name: field for names, field in by_names.items() for name in names.split()}


def _nvidia_smi(gpu: Gpu, words: list[str]) -> Iterator[str]:
    line = re.sub(r"(-i|--id|--query-[\w-]+|--format) +", r"\1=", " ".join(words)).replace(", ", ",")
    options = dict(word.partition("=")[::2] for word in line.split())
    if options.pop("-i", options.pop("--id", "0")) not in ("0", gpu.uuid):
        raise UsageError("there is only GPU 0")
    layout, cuda = options.pop("--format", "csv").split(","), "{}.{}".format(*CUDA_VERSION)
    match list(options):
        case []:
            yield f"NVIDIA-SMI {gpu.driver}    Driver Version: {gpu.driver}    CUDA Version: {cuda}"
            yield f"0  {gpu.name}    0000{BUS}    0MiB / {gpu.memory_bytes >> 20}MiB"
        case ["-L" | "--list-gpus"]:
            yield f"GPU 0: {gpu.name} (UUID: {gpu.uuid})"
        case ["--version" | "-q" | "--query"]:
            yield from (f"Driver Version : {gpu.driver}", f"CUDA Version : {cuda}", "Attached GPUs : 1")
            yield from (f"GPU 0000{BUS}", f"    Product Name : {gpu.name}", f"    GPU UUID : {gpu.uuid}")
        case ["topo", "-m" | "--matrix"]:
            yield from ("\tGPU0", "GPU0\t X ")
        case ["--query-compute-apps"]:
            yield from [options["--query-compute-apps"].replace(",", ", ")] * ("noheader" not in layout)
        case ["--query-gpu"]:
            known, names = _nvidia_fields(gpu), options["--query-gpu"].split(",")
            if unknown := [name for name in names if name not in known]:
                raise _unknown(unknown[0])
            fields = [(name, *known[name]) for name in names]
            if "noheader" not in layout:
                yield ", ".join(f"{name} [{unit}]" if unit else name for name, _, unit in fields)
            yield ", ".join(f"{value} {unit * ('nounits' not in layout)}".strip() for _, value, unit in fields)
        case _:
            raise _unknown(" ".join(words))


def _tree(entries: Mapping[str, Any], step: int, width: int = 0, indent: int = 0) -> Iterator[str]:
    for label, value in entries.items():
        if isinstance(value, dict):
            yield " " * indent + label
            yield from _tree(value, step, width, indent + step)
        else:
            yield f"{' ' * indent}{label + ' ':<{width}}{value}"


def _rocminfo(gpu: Gpu, words: list[str]) -> Iterator[str]:
    target = gpu.target
    pools = {
        "Pool 1": {"Segment:": "GLOBAL; FLAGS: COARSE GRAINED", "Size:": _hex_too(gpu.memory_bytes >> 10) + " KB"},
        "Pool 2": {"Segment:": "GROUP", "Size:": _hex_too(target.shared_bytes >> 10) + " KB"},
    }
    for pool, may_allocate in zip(pools.values(), ("TRUE", "FALSE"), strict=True):
        pool |= {"Allocatable:": may_allocate, "Alloc Granule:": "4KB", "Alloc Alignment:": "4KB"}
    host = {"Name:": "CPU", "Marketing Name:": "CPU", "Vendor Name:": "CPU", "Node:": 0, "Device Type:": "CPU"}
    device = {
        "Name:": target.name,
        "Uuid:": f"GPU-{gpu.uuid.replace('-', '')[-16:]}",
        "Marketing Name:": gpu.name,
        "Vendor Name:": "AMD",
        "Feature:": "KERNEL_DISPATCH",
        "Node:": 1,
        "Device Type:": "GPU",
        "Cacheline Size:": _hex_too(target.line_size),
        "Max Clock Freq. (MHz):": gpu.megahertz,
        "Compute Unit:": target.compute_units,
        "SIMDs per CU:": SIMDS,
        "Wavefront Size:": _hex_too(target.wave_size),
        "Workgroup Max Size:": _hex_too(MOST_THREADS),
        "Max Waves Per CU:": _hex_too(SIMDS * WAVES_PER_SIMD),
        "Pool Info:": pools,
        "ISA Info:": {"ISA 1": {"Name:": f"amdgcn-amd-amdhsa--{gpu.isa}"}},
    }
    yield from ("ROCk module is loaded", "==========", "HSA Agents", "==========")
    for number, agent in enumerate((host, device), 1):
        yield from ("*******", f"Agent {number}", "*******", *_tree(agent, 2, 25, 2))
    yield "*** Done ***"


def _hex_too(number: int) -> str:
    return f"{number}({number:#x})"


def _rocm_agent_enumerator(gpu: Gpu, words: list[str]) -> Iterator[str]:
    yield gpu.isa if words == ["-name"] else gpu.target.name


def _rocm_smi(gpu: Gpu, words: list[str]) -> Iterator[str]:
    answers: dict[str, dict[str, object]] = {
        "--showproductname": {"Card Series": gpu.name, "Card Vendor": _AMD, "GFX Version": gpu.target.name},
        "--showid": {"Device Name": gpu.name},
        "--showmeminfo": {"VRAM Total Memory (B)": gpu.memory_bytes, "VRAM Total Used Memory (B)": 0},
        "--showmemuse": {"GPU Memory Allocated (VRAM%)": 0},
        "--showuse": {"GPU use (%)": 0},
        "--showbus": {"PCI Bus": BUS},
        "--showdriverversion": {"Driver version": gpu.driver},
    }
    answers |= {"-i": answers["--showid"], "-u": answers["--showuse"]}
    asked = [word for word in words if word not in ("--json", "--csv", "-d", "--device", "0", "vram", "all")]
    everything = ["--showproductname", "--showmeminfo", "--showuse"]
    asked = everything if asked in ([], ["-a"], ["--showallinfo"]) else asked
    if unknown := [word for word in asked if word not in answers]:
        raise _unknown(unknown[0])
    fields = {label: str(value) for word in asked for label, value in answers[word].items()}
    is_systems = asked == ["--showdriverversion"]
    if "--json" in words:
        yield json.dumps({"system" if is_systems else "card0": fields})
    elif "--csv" in words and is_systems:
        yield from ("name, value", f'"Driver version", "{gpu.driver}"')
    elif "--csv" in words:
        yield from (",".join(["device", *fields]), ",".join(["card0", *(v.replace(",", "") for v in fields.values())]))
    else:
        yield from ("GPU[0]\t\t: " * (not is_systems) + f"{label}: {value}" for label, value in fields.items())


def asic_info(gpu: Gpu) -> dict[str, object]:
    return {
        "market_name": gpu.name,
        "vendor_id": "0x1002",
        "vendor_name": _AMD,
        "device_id": "N/A",
        "num_compute_units": gpu.target.compute_units,
        "target_graphics_version": gpu.target.name,
    }


def _amd_smi(gpu: Gpu, words: list[str]) -> Iterator[str]:
    size = {"value": gpu.memory_bytes >> 20, "unit": "MB"} if "--json" in words else f"{gpu.memory_bytes >> 20} MB"
    parts = {"asic": asic_info(gpu), "bus": {"bdf": BUS}, "driver": {"version": gpu.driver}, "vram": {"size": size}}
    flags = {"-a": "asic", "-b": "bus", "-d": "driver", "-v": "vram"} | {f"--{part}": part for part in parts}
    command, *rest = [word for word in words if word not in ("--json", "-g", "--gpu", "0", "all")] or ["static"]
    if command not in ("list", "static") or not flags.keys() >= set(rest):
        raise _unknown(" ".join(words))
    fields: dict[str, Any] = {"bdf": BUS, "uuid": gpu.uuid}
    if command == "static":
        fields = {part: parts[part] for part in map(flags.__getitem__, rest)} or parts
    if "--json" in words:
        record = [{"gpu": 0} | fields]
        yield json.dumps({"gpu_data": record} if command == "static" else record, indent=4)
    else:
        yield from ("GPU: 0", *_tree(_labelled(fields), 4, indent=4))


def _labelled(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{key.upper()}:": _labelled(value) if isinstance(value, dict) else value for key, value in fields.items()}


COMMANDS: dict[str, dict[str, Callable[[Gpu, list[str]], Iterator[str]]]] = {
    "nvidia": {"nvidia-smi": _nvidia_smi},
    "amd": {
        "rocminfo": _rocminfo,
        "rocm_agent_enumerator": _rocm_agent_enumerator,
        "rocm-smi": _rocm_smi,
        "amd-smi": _amd_smi,
    },
}


def main() -> int:
    """Its arguments are the target, the command's name and the command's own."""
    target, name, words = find_target(sys.argv[1]), sys.argv[2], sys.argv[3:]
    try:
        if name not in COMMANDS[target.vendor]:
            raise UsageError(f"the program has only an emulated {target.name}")
        print("\n".join(COMMANDS[target.vendor][name](describe(target), words)))
    except UsageError as error:
        say(f"{name}: {error}")
        return 2
    return 0

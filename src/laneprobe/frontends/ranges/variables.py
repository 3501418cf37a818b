"""The names of the variables that lead a process to its tracker. This module costs nothing to import."""

TRACKER = "LANEPROBE_RANGES"
"""The path of the library. It is not set on a machine with no C compiler."""
FOLDER = "LANEPROBE_RANGES_FOLDER"
NVTX_TOOL = "NVTX_INJECTION64_PATH"

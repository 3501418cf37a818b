"""Sanitize's detectors for a GPU: the emulator runs some blocks of a kernel's first launch, just before the GPU does.

The emulator works on a copy of the memory that those blocks reach, and nothing is written back. A GPU may run any
blocks before all others, so a replay is the start of a run that could really happen, and a fault in it is a real one.
"""

"""Runs launches on the emulator, for both the Triton and the HIP frontend."""

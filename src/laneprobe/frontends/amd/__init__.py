"""Runs launches on AMD cards, for both the Triton and the HIP frontend."""

"""Runs launches on NVIDIA cards, for Triton and for CUDA C++."""

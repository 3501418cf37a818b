"""CUDA C++ programs on an NVIDIA card: a shim in front of the driver, and the helper process that it asks."""

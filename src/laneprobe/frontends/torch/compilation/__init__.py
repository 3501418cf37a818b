"""`torch.compile` on the emulator.

PyTorch cannot differentiate a GPU's tensors without a GPU. So a graph is traced and differentiated for the CPU, while
the traced code is shown a GPU (`tracer.py`). It is then moved to the GPU for Inductor, which generates the same Triton
kernels as for a real one (`generator.py`). `caches.py` keeps all of it from other runs.
"""

"""Runs a CUDA program with no card: a small runtime, the mock of the driver, and a slow machine for PTX.

It knows only the opcodes of the test programs and of the probes, and nothing of what `ptxas` would change.
"""

"""Ranges: the names that a program gives to its phases, and its requests to pause capture.

ROCTx, NVTX and Python all tell one tracker in the process, `c/tracker.c`. A session asks it about each launch.
"""

"""Attaches to HIP programs. `channel` joins a native process to the Python helper that does the work for it."""

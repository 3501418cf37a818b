"""Sanitize's check of PyTorch's own operations: which of them first gave a NaN or an infinity.

`c/observer.cpp` sees every operation and has its tensors scanned. The few that hold such values reach `lineage.py`,
which follows each value from its origin until it is discarded or proves to matter.
"""

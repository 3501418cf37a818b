"""Sanitize on the emulator. Each byte of the registers, LDS and scratch has a mark that says where it came from.

`checker` runs a launch. `rules` wraps each of numpy's steps so that it moves marks as it moves values: `bits`, `lanes`,
`floats` and `matrix` for arithmetic, and `accesses` for memory, where the marks are judged. That is slow, so the
compiled path goes first, and `screen` lets it pass a launch that cannot have a fault.
"""

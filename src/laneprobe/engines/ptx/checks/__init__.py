"""Sanitize's checks in a kernel's PTX, which an NVIDIA GPU and the emulator both run.

For addresses, `pointers` reads the PTX and `bounds` writes the checks. For values, `flows` reads and `tracing` writes.
`module` joins them, and `writer` lays out the memory through which they report.
`screened` and `follower` build the cheaper checks of a GPU's later launches, from what `screen_proof` shows.
"""

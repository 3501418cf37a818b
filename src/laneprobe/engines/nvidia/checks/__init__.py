"""Sanitize on a card: code that is put into a kernel's PTX, and the memory through which it reports.

For addresses, `pointers` reads the PTX and `bounds` writes the checks. For values, `flows` reads and `tracing` writes.
`module` joins them, `layout` places the results, and `launches` brings those to the host.
"""

"""Sanitize on a card: code that is put into a kernel's PTX, and the memory through which it reports.

`pointers` and `flows` read the PTX, `bounds` and `tracing` write the checks, and `module` joins them. `ledger` lays out
the results, which `launches` brings to the host.
"""

"""The NVIDIA engine rewrites PTX so that a kernel counts its own accesses, and reduces the counts on the device.

`ptx` parses a module, `accesses` finds its sites, `probes` holds the cost model in PTX, and `rewrite` puts them
together. `device` owns the counters on a card, and `mailbox` brings their sums to the host.
"""

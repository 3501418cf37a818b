"""The engine for AMD cards: probes in LLVM IR text, and the host's side of their launches.

`rewrite.instrument` gives a module with probed kernels, and `launches.Launches` runs them through a `hip.Hip`.
"""

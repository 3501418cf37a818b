"""Where engines meet analyzers, and results reach the profile.

In each profiled process, `recorder` writes a shard and `outlet` hands logged events over. In the laneprobe command,
`capture` takes those events while the program runs.
"""

"""Takes one kernel out of what nvcc built, as PTX that can be loaded beside the original."""

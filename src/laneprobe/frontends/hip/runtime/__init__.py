"""The HIP runtime behind the stand-in library: one emulated card, on which each call ends before it returns."""

"""Measures a HIP program on an AMD card: `interposer.c` is preloaded, and a helper process decides each launch."""

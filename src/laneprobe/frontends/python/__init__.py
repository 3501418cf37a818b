"""Getting into a Python program that was not changed: its start-up, and its use of PyTorch."""

"""The Triton frontend. Everything that touches Triton's private API is in this folder."""

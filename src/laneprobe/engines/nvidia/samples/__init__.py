"""Samples on the card, at no cost to a launch that has nothing worse to show.

A probed module has a variable of its own, which outlives launches. It holds each pattern's level: 1 more than the most
waste so far. The one warp that raises a level writes its lanes into that level's slot in pinned host memory, so no two
executions share a slot. Warps compare with a hint, which is a copy of the level that may be out of date.
"""

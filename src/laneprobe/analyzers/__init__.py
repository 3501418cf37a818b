"""An analyzer interprets measurements and puts the result into the profile. It knows nothing of engines."""

MEMORY_ANALYSIS = "MemoryAnalysis"
NAMES = (MEMORY_ANALYSIS,)

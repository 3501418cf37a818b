"""The profile: the versioned file that holds a run's results, and the only thing that reports read."""

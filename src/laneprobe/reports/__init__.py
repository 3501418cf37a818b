"""Reports turn a profile into text for people and for scripts."""

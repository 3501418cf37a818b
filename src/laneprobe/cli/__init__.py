"""The `laneprobe` command."""

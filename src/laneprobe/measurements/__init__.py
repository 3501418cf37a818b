"""What engines produce and analyzers read. Each kind has a numpy reference, which device probes are tested against."""

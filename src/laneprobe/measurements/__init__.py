"""What engines produce and analyzers read: sites, batches of accesses, and counters."""

"""An engine runs launches and produces measurements."""

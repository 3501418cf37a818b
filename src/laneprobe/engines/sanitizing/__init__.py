"""What Sanitize's checks share on every card: float formats, and the rows through which a launch reports."""

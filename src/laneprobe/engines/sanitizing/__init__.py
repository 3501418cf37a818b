"""What the engines share for Sanitize: source operations, float formats, and the rows through which a card reports."""

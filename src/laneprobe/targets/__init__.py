"""A target is a card's memory system as data. One cost model reads it."""

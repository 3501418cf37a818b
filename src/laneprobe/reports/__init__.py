"""Reports turn a profile into text for people and for scripts.

Each analyzer has a module with its `Section`. `text`, `rows` and `traces` put those together in each format.
"""

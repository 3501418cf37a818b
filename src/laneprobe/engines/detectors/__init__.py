"""Detectors: the checks of Sanitize that read a launch's events. They know no instruction set and no engine."""

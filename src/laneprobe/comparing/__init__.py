"""Compares a profile with another, or with thresholds. Like the reports, it reads profiles and nothing else."""

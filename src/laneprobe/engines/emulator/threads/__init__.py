"""Runs the blocks of a launch on threads, with the results of one."""

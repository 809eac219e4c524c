"""Whole jobs on table files: what the commands do."""

"""Random effects for any model: intercepts and slopes that vary between groups."""

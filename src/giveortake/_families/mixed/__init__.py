"""Linear models with random effects: intercepts and slopes that vary between groups."""

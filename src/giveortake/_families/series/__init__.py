"""Level, trend and seasons in time, for one series or many, with the other inputs regressed."""

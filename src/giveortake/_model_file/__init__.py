"""Records to and from disk, and the way in for older formats."""

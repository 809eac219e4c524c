"""Table files, as people and instruments write them."""

"""The one engine: two solvers, the loop that feeds them sites, and the posterior that results."""

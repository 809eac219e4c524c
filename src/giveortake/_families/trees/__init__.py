"""Trees: a quantile forest around a trend of a ridge regression and boosting, and its kin."""

"""A quantile forest that is guided by a trend: a ridge regression and a few boosted trees."""

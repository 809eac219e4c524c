"""From a user's table to a matrix of features: decided at fit, replayed at predict."""

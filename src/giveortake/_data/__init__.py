"""From a user's table to features and folds: decided at fit, replayed at predict."""

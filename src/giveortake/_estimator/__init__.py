"""What all estimators share: taking in training data, and everything after fit."""

"""The scikit-learn classes: each validates, fits a predictor and forwards to it."""

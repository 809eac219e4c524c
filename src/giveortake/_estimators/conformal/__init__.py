"""Intervals with a finite-sample guarantee, around any regressor."""

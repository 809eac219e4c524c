"""Families joined and calibrated by their held-out predictions."""

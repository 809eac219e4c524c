"""Findings in plain words, and the page that shows them."""

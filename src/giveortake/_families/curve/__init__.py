"""Curves of a known form: built in, or written as a formula."""

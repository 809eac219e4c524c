"""The default model: every family, weighted by held-out score."""

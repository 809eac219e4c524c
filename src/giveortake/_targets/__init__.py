"""From observations to a latent value, and from a latent distribution back to y."""

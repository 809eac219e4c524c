"""The kinds of model. Each predicts a latent value from features."""

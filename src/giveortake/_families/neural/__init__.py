"""Ensembles of small networks. Only `training` and what it imports need PyTorch."""

"""Timings beside a PyTorch peer. Run them as modules from the repository's root."""

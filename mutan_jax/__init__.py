"""MUTAN in JAX."""

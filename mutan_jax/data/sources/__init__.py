"""Readers of published data sets, one file per format. None of them needs TensorFlow."""

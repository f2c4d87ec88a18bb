"""From annotation files to batches. Only `builders`, `prepare` and `pipeline` need TensorFlow."""

"""Image features: extracting or importing them, and storing them."""

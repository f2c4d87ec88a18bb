"""From photos to features: ResNet in Flax, its published weights, and extraction into a store."""

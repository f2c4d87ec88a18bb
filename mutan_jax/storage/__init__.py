"""Files and buckets: reading and writing them safely, the Hugging Face hub, and pickles that are never run."""

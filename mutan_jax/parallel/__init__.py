"""The hosts of a job, and spreading batches over their devices."""

"""What users call, for any task: training, loading, evaluating and exporting a run."""

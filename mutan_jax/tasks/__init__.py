"""Each task joins a model, its batches, its loss and its evaluation, behind `training.task.Task`."""

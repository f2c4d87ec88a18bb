"""The step, the loop and their files. None knows a concrete task. Only `loop` and `metric_log` need TensorFlow."""

"""The step, the loop and their files. Nothing here knows a concrete task, and only `loop` needs TensorFlow."""

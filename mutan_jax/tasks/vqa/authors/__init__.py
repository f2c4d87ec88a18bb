"""Runs of the authors' PyTorch code, `Cadene/vqa.pytorch`, as runs of ours. It needs no PyTorch."""

"""What a run says about itself, its folder and its weights. None of it knows a concrete task."""

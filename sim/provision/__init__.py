"""A chain of models on a budget of mixed GPUs, after StreamWise."""

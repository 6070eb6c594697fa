"""The physics: batched simulators, with no Gymnasium and no torch."""

# A second copy of these modules under another name would poison the kernel cache.
if __name__ != "rackgym.sim":
    raise ImportError("import this package as rackgym.sim")

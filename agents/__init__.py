"""Who decides: the published heuristics and the learned agents."""

# A second copy of these modules under another name would poison the kernel cache.
if __name__ != "rackgym.agents":
    raise ImportError("import this package as rackgym.agents")

"""What a learner sees: candidates, features, rewards and pictures."""

# A second copy of these modules under another name would poison the kernel cache.
if __name__ != "rackgym.envs":
    raise ImportError("import this package as rackgym.envs")

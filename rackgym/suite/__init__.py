"""The benchmark suite: frozen scenarios over all envs, and one score."""

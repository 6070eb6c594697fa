"""Every policy in every setting of some options, on the same episodes."""

"""Paired comparisons of policies, and their reports."""

MAX_EPISODES = 100_000

"""Paired comparisons of policies, and their reports."""

"""Agents that learn one small network, the scorer, which rates each candidate."""

"""Reading an observation by its features' names."""

import pytest


def named(env, observation, *candidate):
    """A candidate's features, or without one the context's."""
    task = env.unwrapped.task
    if candidate:
        names, row = task.candidate_features, observation["candidates"][candidate]
    else:
        names, row = task.context_features, observation["context"]
    return dict(zip(names, row.tolist(), strict=True))


def close_to(expected):
    """Equal in float32. As a dict must have the same keys, a new feature needs a value too."""
    return pytest.approx({name: float(value) for name, value in expected.items()}, 1e-4, 1e-5)


def squashed(value, half):
    return value / (abs(value) + half)

"""Carrying a learner's checkpoint over to an env that has gained features since it was written."""

from collections.abc import Mapping

import numpy as np

from rackgym.agents.learned.policy_file import PolicyMetadata
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import feature_sources
from rackgym.sim.core.arrays import Array

_CRITIC_ROWS, _CRITIC_CONTEXT = "critic.row.weight", "critic.head.0.weight"
_CRITIC_PARAMETERS = 8


def widened_state(
    state: Mapping[str, Array], then: PolicyMetadata, now: PolicyMetadata
) -> dict[str, Array]:
    """A `Learner.state`, in which the new features' weights and moments are 0."""
    if (then.candidate_features, then.context_features) == (
        now.candidate_features,
        now.context_features,
    ):
        return dict(state)
    candidates = feature_sources("the run", then.candidate_features, now.candidate_features)
    context = feature_sources("the run", then.context_features, now.context_features)
    blank = Scorer({name: np.zeros(shape) for name, shape in then.shapes.items()}, 1.0)
    # In the order of the optimiser's parameters, which is all that names its moments.
    parameters = [f"actor.{name}" for name in blank.trainable]
    if then.network:  # Its own columns do not change, and it comes before the critic too.
        last = max(int(name.split(".")[1]) for name in state if name.startswith("adam."))
        parameters = ["actor.network."] * (last + 1 - _CRITIC_PARAMETERS)
    parameters += [_CRITIC_ROWS, "critic.row.bias", _CRITIC_CONTEXT]

    def widened(name: str, array: Array) -> Array:
        kind, _, rest = name.partition(".")
        if kind == "actor" and not rest.startswith("network."):
            return blank.with_arrays(**{rest: array}).on_columns(candidates, context).arrays[rest]
        if kind == "adam" and array.ndim and (index := int(rest.split(".")[0])) < len(parameters):
            return widened(parameters[index], array)
        if name in (_CRITIC_ROWS, _CRITIC_CONTEXT):
            pooled = range(len(then.context_features), array.shape[1])
            columns = candidates if name == _CRITIC_ROWS else [*context, *pooled]
            return np.pad(array, ((0, 0), (0, 1)))[:, columns].copy()
        if name in ("weights", "moments"):  # Evolution strategies lay the arrays end to end.
            return np.apply_along_axis(widened_flat, -1, array)
        return array

    def widened_flat(flat: Array) -> Array:
        parts = np.split(flat, np.cumsum([part.size for part in blank.trainable.values()])[:-1])
        arrays = [
            widened(f"actor.{name}", part.reshape(own.shape)).ravel()
            for (name, own), part in zip(blank.trainable.items(), parts, strict=True)
        ]
        return np.concatenate(arrays, dtype=float)

    return {name: widened(name, array) for name, array in state.items()}

"""Weights under which a policy's choices are likeliest: McFadden's conditional logit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from rackgym.explanation.decisions import Decision
from rackgym.sim.core.arrays import Array

_MOST_DECISIONS, _RIVALS = 1500, 16
_RIDGE = 1e-6  # Choices that are exactly linear would else have no finite weights.
_ITERATIONS = 30


class Fit(NamedTuple):
    """A weight for every feature, and the mean of minus the choices' log-likelihood."""

    loss: float
    weights: Array


class Imitation:
    """Compares each chosen candidate with some of those that it beat."""

    def __init__(self, decisions: Sequence[Decision], generator: np.random.Generator) -> None:
        self.spreads = np.sqrt(
            np.mean([each.rows.var(axis=0, dtype=float) for each in decisions], axis=0)
        )
        """How much each feature varies among the candidates of one decision."""
        self.features: list[int] = np.flatnonzero(self.spreads > 1e-6).tolist()
        """Those that can rank candidates."""
        self._decisions, self._generator = decisions[:_MOST_DECISIONS], generator
        self._pick_rivals(np.zeros(len(self.spreads)))
        if self.features:  # Among a thousand nodes, few drawn at random were ever close.
            self._pick_rivals(self.fit(self.unit(self.features)).weights)

    def unit(self, features: Sequence[int]) -> Array:
        """A rule for each feature, whose scores have a spread of 1."""
        return np.asarray(np.eye(len(self.spreads))[features] / self.spreads[features, None])

    def fit(self, rules: Array, start: Array | None = None) -> Fit:
        """The likeliest weighted sum of `rules`."""
        leads = rules @ self._leads  # (rules, rivals x decisions)
        # A rule takes the first of equals, so it need not spend a term on a later one.
        counts = (self._is_rival & (self._is_earlier | leads.any(axis=0))).astype(float)
        count = len(self._decisions)

        def loss(mix: Array) -> tuple[float, Array]:
            margins = (-mix @ leads * counts).reshape(_RIVALS, count)
            top = np.maximum(margins.max(axis=0), 0)
            odds = np.exp(margins - top) * counts.reshape(_RIVALS, count)
            total = odds.sum(axis=0) + np.exp(-top)
            slope = -leads @ (odds / total).ravel() / count
            return (np.log(total) + top).mean() + _RIDGE * mix @ mix, slope + 2 * _RIDGE * mix

        start = np.zeros(len(rules)) if start is None else start
        found = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS})
        return Fit(float(found.fun), found.x @ rules)

    def longer(self, fits: Sequence[Fit]) -> list[Fit]:
        """Each with one more feature and all its weights fitted again, the likeliest first."""
        starts = {
            tuple(sorted([*np.flatnonzero(fit.weights), feature])): fit.weights * self.spreads
            for fit in fits
            for feature in self.features
            if not fit.weights[feature]
        }
        found = [self.fit(self.unit([*used]), start[[*used]]) for used, start in starts.items()]
        return sorted(found, key=lambda fit: fit.loss)

    def _pick_rivals(self, weights: Array) -> None:
        """Half are the best by `weights`, and half are drawn."""
        shape = (_RIVALS, len(self._decisions))
        leads = np.zeros((*shape, len(self.spreads)))
        is_rival, is_earlier = np.zeros((2, *shape), bool)
        for at, (rows, _, chosen, _, _) in enumerate(self._decisions):
            others = self._generator.permutation(np.delete(np.arange(len(rows)), chosen))
            best = np.argsort(-rows[others] @ weights, kind="stable")[: _RIVALS // 2]
            rivals = np.concatenate([others[best], np.delete(others, best)])[:_RIVALS]
            own = np.s_[: len(rivals), at]
            leads[own], is_rival[own] = rows[chosen] - rows[rivals], True
            is_earlier[own] = rivals < chosen
        self._leads = leads.reshape(-1, len(self.spreads)).T.copy()
        self._is_rival, self._is_earlier = is_rival.ravel(), is_earlier.ravel()

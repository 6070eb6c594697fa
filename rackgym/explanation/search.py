"""The best linear rule that we can find of each length. Imitation proposes, and returns decide."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest

import numpy as np

from rackgym.explanation.imitation import Fit, Imitation
from rackgym.explanation.race import Racecourse, Rule
from rackgym.sim.core.arrays import Array

_BEAM, _IMITATORS = 2, 4
_NEW_TERM_SIZES = (0.3, 0.03, 3.0)
"""A new term's spread over that of the rule so far: it corrects, breaks ties or overrules."""
_VARIATIONS, _WIDE_SIGMA, _NARROW_SIGMA = 30, 1.0, 0.5
_PLAYS_FOR_ALL_RACES = 150


class RuleSearch:
    """Grows a rule term by term, and then prunes each longer one to challenge the shorter."""

    def __init__(
        self,
        names: Sequence[str],
        imitation: Imitation,
        course: Racecourse,
        generator: np.random.Generator,
    ) -> None:
        self._names, self._imitation, self._course = names, imitation, course
        self._generator = generator

    def rules(
        self, max_terms: int, priors: Sequence[Rule], plays: int, show: Callable[[int], None]
    ) -> list[Rule]:
        """By length, with about `plays` episodes for each. The `priors` take part too."""
        best: list[Rule] = [{}]
        fits = [Fit(np.inf, self._weights({}))]
        for length in range(1, min(max_terms, len(self._imitation.features)) + 1):
            fits = self._imitation.longer(fits[:_BEAM])
            likeliest = [fit.weights for fit in fits[:_IMITATORS]]
            known = [self._strongest(self._weights(each), length) for each in priors]
            proposed = _in_turn(likeliest, self._grown(self._weights(best[-1])), known)
            best.append(self._refined(_of_length(proposed, length), plays))
            show(length)
        for length in range(len(best) - 2, 0, -1):
            pruned = self._pruned(self._weights(best[length + 1]))
            best[length] = self._winner([self._weights(best[length]), *pruned], 0.1 * plays)
        return best[1:]

    def _refined(self, proposed: Sequence[Array], plays: int) -> Rule:
        """The winner of these, after races against itself with other weights or another term."""
        is_scarce = plays < _PLAYS_FOR_ALL_RACES
        rule = self._winner(proposed, (0.7 if is_scarce else 0.3) * plays)
        if not is_scarce:
            rule = self._winner(self._varied(rule, _WIDE_SIGMA), 0.15 * plays)
            weights = self._weights(rule)
            swapped = _in_turn([weights], *map(self._grown, self._pruned(weights)))
            rule = self._winner(_of_length(swapped, len(rule)), 0.25 * plays)
        return self._winner(self._varied(rule, _NARROW_SIGMA), 0.2 * plays)

    def _pruned(self, weights: Array) -> list[Array]:
        """Without each term in turn, the weakest first."""
        places = np.arange(len(weights))
        return [weights * (places != term) for term in self._by_strength(weights)[::-1]]

    def _grown(self, weights: Array) -> Iterator[Array]:
        """With one more term: first at its likeliest weight, then at a few sizes of either sign."""
        imitation = self._imitation
        units = imitation.unit([each for each in imitation.features if not weights[each]])
        if not weights.any():
            likeliest = sorted((imitation.fit(unit[None]) for unit in units), key=lambda f: f.loss)
            yield from (fit.weights for fit in likeliest)
            yield from (*units, *-units)
            return
        weights = weights / np.linalg.norm(weights * imitation.spreads)
        fits = [imitation.fit(np.array([weights, unit])) for unit in units]
        order = np.argsort([fit.loss for fit in fits], kind="stable")
        yield from (fits[at].weights for at in order)
        for size in _NEW_TERM_SIZES:
            yield from (weights + sign * size * units[at] for at in order for sign in (1, -1))

    def _varied(self, rule: Rule, sigma: float) -> list[Array]:
        """Itself, and mirrored pairs with each weight times a log-normal factor."""
        weights = self._weights(rule)
        factors = np.exp(self._generator.normal(0, sigma, (_VARIATIONS // 2, len(weights))))
        return [weights, *(weights * each**sign for each in factors for sign in (1, -1))]

    def _winner(self, proposed: Iterable[Array], plays: float) -> Rule:
        return self._course.winner([self._rule(weights) for weights in proposed], int(plays))

    def _strongest(self, weights: Array, count: int) -> Array:
        return weights * np.isin(np.arange(len(weights)), self._by_strength(weights)[:count])

    def _by_strength(self, weights: Array) -> Array:
        """The terms, by how far each spreads the candidates' scores."""
        terms = np.flatnonzero(weights)
        return terms[np.argsort(-abs(weights * self._imitation.spreads)[terms], kind="stable")]

    def _rule(self, weights: Array) -> Rule:
        """As it is played and printed: the strongest term first at ±1, and two digits each."""
        terms = self._by_strength(weights)
        return {
            self._names[at]: float(f"{weights[at] / abs(weights[terms[0]]):.2g}") for at in terms
        }

    def _weights(self, rule: Rule) -> Array:
        return np.array([rule.get(name, 0.0) for name in self._names])


def _of_length(proposed: Iterable[Array], length: int) -> list[Array]:
    """A prior may have too few terms, and a fit may leave a weight at 0."""
    return [each for each in proposed if np.count_nonzero(each) == length]


def _in_turn(*kinds: Iterable[Array]) -> Iterator[Array]:
    """So that a race with room for few has some of each kind."""
    return (each for turn in zip_longest(*kinds) for each in turn if each is not None)

"""Which values are tried. More is not taken to be better, so nothing is bisected."""

from collections.abc import Callable, Sequence
from typing import Any

from rackgym.planning.targets import Target
from rackgym.planning.trials import Trial

Try = Callable[[Any], Trial]
_LONGEST_LEAP = 0.1  # of the way so far
_LOOKS_PAST_THE_ANSWER = (1, 2, 4, 8)
_LEADERS = 5


def first_that_meets(
    values: Sequence[Any], attempt: Try, targets: Sequence[Target], may_skip: bool
) -> tuple[Trial | None, list[Trial]]:
    """The answer, and all trials in the values' order.

    A value before the answer is passed over only between two near ones that fail widely, and in
    the same way. A few after it are tried too, to show how safe it is.
    """
    trials: dict[int, Trial] = {}

    def trial(index: int) -> Trial:
        if index not in trials:
            trials[index] = attempt(values[index])
        return trials[index]

    index = 0
    while index < len(values) and trial(index).outcome != "met":
        ahead = min(index + int(_LONGEST_LEAP * index), len(values) - 1)
        failures = _wide_failures(trial(index), targets) if may_skip else set()
        leaps = failures and ahead > index and failures & _wide_failures(trial(ahead), targets)
        index = ahead if leaps else index + 1
    for step in _LOOKS_PAST_THE_ANSWER:
        if index + step < len(values):
            trial(index + step)
    return trials.get(index), [trials[each] for each in sorted(trials)]


def cheapest_that_meets(
    values: Sequence[Any],
    attempt: Try,
    cost: str,
    neighbours: Callable[[Any], Sequence[Any]] | None,
) -> tuple[Trial | None, list[Trial]]:
    """The answer, and all trials. It tries every value, and then all around the cheapest few."""

    def price(trial: Trial) -> tuple[float, ...]:
        return float(f"{trial.estimates[cost].mean:.9g}"), *trial.beside.values()

    trials: dict[Any, Trial] = {}
    leaders: list[Trial] = []
    while untried := [value for value in dict.fromkeys(values) if value not in trials]:
        trials |= {value: attempt(value) for value in untried}
        # Values that only add what goes unused cost the same, and would crowd the others out.
        by_cost: dict[float, Trial] = {}
        for trial in sorted((t for t in trials.values() if t.outcome == "met"), key=price):
            by_cost.setdefault(price(trial)[0], trial)
        leaders = list(by_cost.values())[:_LEADERS]
        values = [near for each in leaders if neighbours for near in neighbours(each.value)]
    return leaders[0] if leaders else None, list(trials.values())


def _wide_failures(trial: Trial, targets: Sequence[Target]) -> set[object]:
    if not trial.estimates:
        return {trial.outcome}
    return {each for each in targets if each.is_far_from(trial.estimates[each.metric].mean)}

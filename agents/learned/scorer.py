"""The scorer: one small network that rates a candidate, whatever the env or its size.

    hidden = relu(candidate @ embed + context @ context + embed_bias)
    pooled = the legal candidates' `hidden`, weighted by softmax(hidden @ query)   (attention)
    last   = relu(hidden @ mix + pooled @ pool + mix_bias), or `hidden` with no mix layer
    logit  = output_scale * (last @ out + candidate @ linear) + raw candidate @ prior

Inputs are standardised first. `out` and `linear` start at zero, so an untrained scorer is its
prior. `network.py` has the same network in torch, for gradients; this one decides.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from rackgym.envs.task import Observation
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.bits import MOST_BITS, lowest, nonzero
from rackgym.sim.core.kernel import kernel, subkernel
from rackgym.sim.core.references import by_reference
from rackgym.sim.dense import PADDING, Chosen, dense, dots, padded, rectified_rows

TEACHER_FEATURE = "is_teacher_choice"
"""With a teacher, this is appended to each candidate's features."""
FIXED = ("prior", "center", "spread", "context_center", "context_spread")
_BY_CANDIDATE_INPUT = ("embed", "linear", "prior", "center", "spread")
_BY_CONTEXT_INPUT = ("context", "context_center", "context_spread")


@dataclass(frozen=True)
class Scorer:
    """The network's float32 arrays by name. Those in `FIXED` are set before training."""

    arrays: dict[str, Array]
    output_scale: float

    @classmethod
    def untrained(
        cls,
        shapes: dict[str, tuple[int, ...]],
        output_scale: float,
        generator: np.random.Generator,
    ) -> "Scorer":
        """Random hidden layers, no output and no prior, for inputs that are standard already."""
        arrays = {name: np.zeros(shape) for name, shape in shapes.items()}
        for layer in (("embed", "context"), ("mix", "pool")):
            inputs = sum(shapes[name][0] for name in layer)
            arrays |= {name: generator.normal(0, inputs**-0.5, shapes[name]) for name in layer}
        arrays["spread"][:] = arrays["context_spread"][:] = 1
        return cls({}, output_scale).with_arrays(**arrays)

    @property
    def trainable(self) -> dict[str, Array]:
        """The arrays that learning changes."""
        return {name: array for name, array in self.arrays.items() if name not in FIXED}

    def with_arrays(self, **arrays: Array) -> "Scorer":
        """A copy with these arrays replaced."""
        copies = {name: np.array(array, np.float32) for name, array in arrays.items()}
        return replace(self, arrays=self.arrays | copies)

    def on_columns(self, candidates: Sequence[int], context: Sequence[int]) -> "Scorer":
        """For other inputs: each is the one at that index among its own, or NONE to ignore it."""
        arrays = {}
        for sources, names in ((candidates, _BY_CANDIDATE_INPUT), (context, _BY_CONTEXT_INPUT)):
            for name in names:
                own = self.arrays[name]
                ignored = np.full((1, *own.shape[1:]), name.endswith("spread"), np.float32)
                arrays[name] = np.concatenate([own, ignored])[list(sources)]
        return self.with_arrays(**arrays)

    def without_learning(self) -> "Scorer":
        """It as it chose before training."""
        return self.with_arrays(out=0 * self.arrays["out"], linear=0 * self.arrays["linear"])


def array_shapes(
    num_features: int, num_context: int, hidden_size: int, mix_size: int, attention: bool
) -> dict[str, tuple[int, ...]]:
    """The shape of each of a scorer's arrays. Parts that are switched off are empty."""
    attended = hidden_size if attention else 0
    return {
        "embed": (num_features, hidden_size),
        "context": (num_context, hidden_size),
        "embed_bias": (hidden_size,),
        "query": (attended,),
        "pool": (attended, mix_size),
        "mix": (hidden_size, mix_size),
        "mix_bias": (mix_size,),
        "out": (mix_size or hidden_size,),
        **dict.fromkeys(("linear", "prior", "center", "spread"), (num_features,)),
        **dict.fromkeys(("context_center", "context_spread"), (num_context,)),
    }


@by_reference
class Weights(NamedTuple):
    """Scorers stacked along a first axis, with standardisation and prior folded in."""

    embed: Array
    context: Array
    embed_bias: Array
    query: Array
    pool: Array
    mix: Array
    mix_bias: Array
    out: Array
    linear: Array


@by_reference
class _Scratch(NamedTuple):
    hidden: Array  # (K, hidden size)
    shared: Array  # (hidden size,): what all candidates have in common
    mix_shared: Array
    mixed: Array  # (K, mix size)
    pooled: Array
    sums: Array  # by place in `legal`
    legal: Array  # the legal candidates, and room for the rest


@by_reference
class _Batch(NamedTuple):
    candidates: Array  # (rows, choices, K, features)
    context: Array
    masks: Array
    logits: Array


class Chooser:
    """Picks each choice's highest-rated legal candidate, the lowest index on ties.

    In a *population*, the scorer's trainable arrays have one more axis in front, for its members.
    """

    def __init__(self, scorer: Scorer, num_candidates: int) -> None:
        self._weights = _fold(scorer)
        self.num_members, hidden, mix = self._weights.mix.shape
        places = num_candidates + PADDING
        shapes = ((num_candidates, hidden), hidden, mix, (num_candidates, mix), hidden, places)
        floats = (np.zeros(shape, np.float32) for shape in shapes)
        self._scratch = _Scratch._make([*floats, np.zeros(places, np.uint32)])

    def choose(self, observation: Observation, members: Array, teachers: Array) -> Array:
        """Row r uses member `members[r]`. `teachers` has the teacher's actions, or -1 for none."""
        return self._run(observation, members, teachers)[0]

    def logits(self, observation: Observation, teachers: Array) -> Array:
        """In the shape of the mask, with 0 for masked candidates."""
        return self._run(observation, np.zeros(len(teachers), np.int64), teachers)[1]

    def kernel(self, observation: Observation, logits: Array) -> partial[None]:
        """It takes each row's member, the teacher's actions and the actions to fill."""
        mask = observation["action_mask"]
        shape = (len(mask), -1, mask.shape[-1])
        rows = observation["candidates"].reshape(*shape, observation["candidates"].shape[-1])
        batch = _Batch(rows, observation["context"], mask.reshape(shape), logits.reshape(shape))
        return partial(_choose_all, self._weights, self._scratch, batch)

    def _run(
        self, observation: Observation, members: Array, teachers: Array
    ) -> tuple[Array, Array]:
        shape = observation["action_mask"].shape
        advice = np.array(teachers, np.int64).reshape(shape[0], -1)
        actions, logits = np.zeros_like(advice), np.zeros(shape, np.float32)
        self.kernel(observation, logits)(members, advice, actions)
        return actions.reshape(shape[:-1]), logits


def _fold(scorer: Scorer) -> Weights:
    arrays = {name: array.astype(np.float64) for name, array in scorer.arrays.items()}
    for layer, prefix in (("embed", ""), ("context", "context_")):
        arrays[layer] /= arrays[f"{prefix}spread"][:, None]
        arrays["embed_bias"] -= (arrays[f"{prefix}center"][:, None] * arrays[layer]).sum(axis=-2)
    arrays["out"] *= scorer.output_scale
    arrays["linear"] = scorer.output_scale * arrays["linear"] / arrays["spread"] + arrays["prior"]
    as_members = np.s_[:] if arrays["out"].ndim > 1 else np.newaxis
    return Weights(*(arrays[name][as_members].astype(np.float32, "C") for name in Weights._fields))


@kernel
def _choose_all(
    weights: Weights,
    scratch: _Scratch,
    batch: _Batch,
    members: Array,
    advice: Array,
    actions: Array,
) -> None:
    w, masks = weights, batch.masks
    for row, m in enumerate(members):
        dense(batch.context[row], w.context[m], w.embed_bias[m], scratch.shared)
        for choice in range(masks.shape[1]):
            rows, teacher = batch.candidates[row, choice], advice[row, choice]
            legal = padded(scratch.legal, _list_legal(masks[row, choice], scratch.legal))
            rectified_rows(rows, legal, w.embed[m], scratch.shared, teacher, scratch.hidden)
            last, logits = scratch.hidden, batch.logits[row, choice]
            if len(scratch.mix_shared) > 0:
                _mix(w, m, legal, scratch)
                last = scratch.mixed
            dots((last, rows), legal, (w.out[m], w.linear[m]), scratch.sums)
            actions[row, choice] = _highest(scratch.sums, legal, teacher, w.linear[m, -1], logits)


@subkernel
def _list_legal(mask: Array, legal: Array) -> int:
    count, in_blocks = 0, len(mask) - len(mask) % MOST_BITS
    for first in range(0, in_blocks, MOST_BITS):
        found = nonzero(mask, first)
        while found:
            legal[np.uint64(count)] = first + lowest(found)
            count, found = count + 1, found & (found - 1)
    for candidate in range(in_blocks, len(mask)):  # No branch: a mask cannot be guessed.
        legal[np.uint64(count)] = candidate
        count += mask[np.uint64(candidate)] != 0
    return count


@subkernel
def _attend(query: Array, legal: Chosen, scratch: _Scratch) -> None:
    if len(query) == 0:
        return
    dots((scratch.hidden,), legal, (query,), scratch.sums)
    highest, total = scratch.sums[0], np.float32(0.0)
    for place in range(legal.size):
        highest = max(highest, scratch.sums[place])
    for unit in range(len(query)):
        scratch.pooled[unit] = 0.0
    for place in range(legal.size):
        candidate, weight = legal.rows[place], np.float32(math.exp(scratch.sums[place] - highest))
        total += weight
        for unit in range(len(query)):
            scratch.pooled[unit] += weight * scratch.hidden[candidate, unit]
    for unit in range(len(query)):
        scratch.pooled[unit] /= total


@subkernel
def _mix(w: Weights, m: int, legal: Chosen, scratch: _Scratch) -> None:
    """The second layer."""
    _attend(w.query[m], legal, scratch)
    dense(scratch.pooled[: w.pool.shape[1]], w.pool[m], w.mix_bias[m], scratch.mix_shared)
    rectified_rows(scratch.hidden, legal, w.mix[m], scratch.mix_shared, NONE, scratch.mixed)


@subkernel
def _highest(sums: Array, legal: Chosen, teacher: int, bonus: np.float32, logits: Array) -> int:
    """Fill the `logits`, of which the teacher's choice gets the `bonus`, and pick the best."""
    best, highest = legal.rows[0], np.float32(-np.inf)
    for place in range(legal.size):
        candidate = legal.rows[place]
        logit = logits[candidate] = sums[place] + bonus * np.float32(candidate == teacher)
        best, highest = candidate if logit > highest else best, max(highest, logit)
    return int(best)

"""A user's network in the scorer's place. Its weights are arrays, so reading them runs no code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from rackgym.agents.learned.scorer import Scorer
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.options import Options


class NetworkMetadata(Options):
    """What a policy file says of a user's network."""

    name: str
    """`file.py:Class(setting=value)`, as it was named in training."""
    obs_mode: Literal["dict", "raw"]
    obs_rows: int | None
    columns: dict[str, list[str]]
    """The last axis of each array that it reads."""


@dataclass(frozen=True)
class OwnScorer(Scorer):
    """logit = output_scale * network(observation) + raw candidate @ prior

    Of the scorer's own `arrays`, only the fixed ones count.
    """

    about: NetworkMetadata
    initial: Mapping[str, Array]
    learned: Mapping[str, Array]
    """Empty before training."""
    network_type: Callable[..., Any] | None = None
    """None until the user has named it."""

    @classmethod
    def of(cls, prior: Scorer, about: NetworkMetadata, stored: Mapping[str, Array]) -> "OwnScorer":
        """From what `stored_arrays` gave."""
        initial, learned = (
            {name.removeprefix(part): stored[name] for name in stored if name.startswith(part)}
            for part in ("initial.", "learned.")
        )
        return cls(prior.arrays, prior.output_scale, about, initial, learned)

    @property
    def stored_arrays(self) -> dict[str, Array]:
        """The network's weights, as a policy file names them."""
        parts = {"initial": self.initial, "learned": self.learned}
        return {f"{part}.{name}": each[name] for part, each in parts.items() for name in each}

    @property
    def is_prior_alone(self) -> bool:
        """Untrained, it follows any prior exactly, and not with the noise of a random network."""
        return not self.learned and bool(self.arrays["prior"].any())

    def without_learning(self) -> "OwnScorer":
        return replace(self, learned={})

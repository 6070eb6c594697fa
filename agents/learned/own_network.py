"""A user's torch module from observations to logits, in training and as a policy."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rackgym.agents.learned.network import Actor, Inputs, Tensors
from rackgym.agents.learned.own_scorer import NetworkMetadata, OwnScorer
from rackgym.agents.learned.scorer import FIXED, Chooser, Scorer
from rackgym.agents.learned.scorer_policy import agreement
from rackgym.agents.policy import Policy
from rackgym.agents.user import explain_error
from rackgym.envs.observers import observer_for
from rackgym.envs.task import Observation, Task
from rackgym.sim.core.arrays import NONE, Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode

TEACHER_KEY = "teacher_choice"
"""With a teacher, an observation also has this: 1 for its choice, in the shape of the mask."""


class NetworkObserver:
    """What a network is shown: the columns that it was trained on, in their order then."""

    def __init__(self, task: Task, about: NetworkMetadata, has_teacher: bool) -> None:
        self._observer = observer_for(task, about.obs_mode, about.obs_rows)
        self._has_teacher, self._picks = has_teacher, {}
        for table, names in about.columns.items():
            offered = list(self._observer.columns.get(table, ()))
            if missing := ", ".join(name for name in names if name not in offered):
                raise UserError(f"{about.name} needs {table} that this env lacks: {missing}")
            if names != offered:
                self._picks[table] = [offered.index(name) for name in names]

    @property
    def space(self) -> spaces.Dict:
        """That of one observation."""
        whole: Any = self._observer.space
        parts = dict(whole.items())
        for table, picks in self._picks.items():
            parts[table] = spaces.Box(whole[table].low[..., picks], whole[table].high[..., picks])
        return spaces.Dict(
            parts | ({TEACHER_KEY: parts["action_mask"]} if self._has_teacher else {})
        )

    def show(self, slots: Array, observation: Observation, advice: Array) -> Tensors:
        """The batch, for slots whose `observation` the task has just made."""
        shown = dict(self._observer.show(slots, observation))
        shown |= {table: shown[table][..., picks] for table, picks in self._picks.items()}
        if self._has_teacher:
            candidates = np.arange(shown["action_mask"].shape[-1])
            shown[TEACHER_KEY] = (candidates == advice[..., None]).astype(np.int8)
        return {name: torch.from_numpy(array) for name, array in shown.items()}


class Network(nn.Module):
    """The user's module, with its answers checked and its errors explained."""

    def __init__(self, scorer: OwnScorer, space: spaces.Dict) -> None:
        super().__init__()
        assert scorer.network_type is not None
        self.name, self._scale = scorer.about.name, scorer.output_scale
        with self._blamed():
            self.module = scorer.network_type(space)
            if not isinstance(self.module, nn.Module):
                raise UserError(f"it must be a torch.nn.Module, not {type(self.module).__name__}")
        self.eval()
        if weights := scorer.learned or scorer.initial:
            self._load(weights)

    def train(self, mode: bool = True) -> "Network":
        """Dropout stays off, as PPO's update must meet the very policy that chose the actions."""
        return super().train(False)

    def forward(self, shown: Tensors) -> Tensor:
        """Its share of the logits, in the shape of the mask, with 0 for masked candidates."""
        is_masked = shown["action_mask"] == 0
        with self._blamed():
            logits = self.module({name: part.clone() for name, part in shown.items()})
            found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            if found != is_masked.shape:
                raise UserError(f"it must give logits of shape {(*is_masked.shape,)}, not {found}")
            legal: Tensor = logits.float().masked_fill(is_masked, 0)
            if not legal.isfinite().all():
                raise UserError(
                    "a legal candidate's logit is not finite; if training diverged, lower lr_actor"
                )
        return self._scale * legal

    def weights(self) -> dict[str, Array]:
        """A copy."""
        with self._blamed():
            return {name: t.cpu().numpy().copy() for name, t in self.module.state_dict().items()}

    def _load(self, weights: Mapping[str, Array]) -> None:
        try:
            self.module.load_state_dict({name: torch.tensor(weights[name]) for name in weights})
        except RuntimeError as error:
            cause = str(error).partition("\n")[2].partition("\n")[0].strip()
            raise UserError(
                f"network {self.name}: its weights do not fit, so either its code has changed or "
                f"they depend on the env's size ({cause})"
            ) from None

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UserError(f"network {self.name}: {explain_error(error)}") from error


class OwnActor(Actor):
    """It reads the env's features only for the prior, the critic and DRR's targets."""

    def __init__(self, start: OwnScorer, space: spaces.Dict) -> None:
        super().__init__(Scorer({name: start.arrays[name] for name in FIXED}, start.output_scale))
        self._start, self.network = start, Network(start, space)

    def scorer(self) -> OwnScorer:
        return replace(self._start, learned=self.network.weights())

    def forward(self, inputs: Inputs) -> Tensor:
        places = inputs.choice * inputs.choice_shape[-1] + inputs.candidate
        learned = self.network(inputs.shown).flatten().index_select(0, places)
        return inputs.log_softmax(inputs.prior + learned)


class NetworkPolicy(Policy):
    """Always takes the highest-rated legal candidate."""

    def __init__(self, task: Task, scorer: OwnScorer, teacher: Policy | None) -> None:
        super().__init__(task)
        self.teacher = teacher
        self._observer = NetworkObserver(task, scorer.about, teacher is not None)
        with torch.random.fork_rng(devices=[]):  # So that validating changes nothing in training.
            self._network = Network(scorer, self._observer.space)
        self._prior = Chooser(scorer, task.choice_shape[-1])
        self._agreed = np.zeros(len(task.all_slots), np.int64)

    def choose(self, slots: Array, observation: Observation) -> Array:
        advice = np.full((len(slots), *self.task.choice_shape[:-1]), NONE)
        if self.teacher is not None:
            advice = self.teacher.choose(slots, observation)
        with torch.no_grad():
            learned = self._network(self._observer.show(slots, observation, advice)).numpy()
        logits = self._prior.logits(observation, advice) + learned
        actions: Array = np.where(observation["action_mask"], logits, -np.inf).argmax(axis=-1)
        self._agreed[slots] += (actions == advice).reshape(len(slots), -1).sum(axis=1)
        return actions

    def play(self, slots: Array) -> None:
        self._agreed[slots], threads = 0, torch.get_num_threads()
        torch.set_num_threads(1)  # More would make its sums depend on the machine.
        try:
            super().play(slots)
        finally:
            torch.set_num_threads(threads)

    def results(self, slot: int) -> dict[str, float]:
        agreed = agreement(self.task, slot, self._agreed[slot]) if self.teacher else {}
        return super().results(slot) | agreed


def untrained_network(
    prior: Scorer,
    about: NetworkMetadata,
    network_type: Callable[..., Any],
    tasks: Iterable[Task],
    has_teacher: bool,
    seed: int,
) -> OwnScorer:
    """With random weights from `seed`, and tried on each task, so that a mistake shows at once."""
    scorer = OwnScorer(prior.arrays, prior.output_scale, about, {}, {}, network_type)
    network = None
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        for task in tasks:
            observer = NetworkObserver(task, about, has_teacher)
            network = network or Network(scorer, observer.space)
            task.reset(0, Episode("train", seed, 0))
            observation = task.observe(slots := task.all_slots[:1])
            network(observer.show(slots, observation, observation["action_mask"].argmax(axis=-1)))
    if not (network and any(each.requires_grad for each in network.parameters())):
        raise UserError(f"network {about.name}: it has no parameter to train")
    return replace(scorer, initial=network.weights())

"""Users' own policies, in any of the forms that docs/own-policy.md describes."""

import copy
import inspect
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from rackgym.agents.fork import Fork
from rackgym.agents.policy import Policy
from rackgym.envs.batch import row_of
from rackgym.envs.observers import observer_for
from rackgym.envs.setup import EnvSetup
from rackgym.envs.task import Observation, Task
from rackgym.sim.core.arrays import Array
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.inputs import read_text


def load_from_file(path: Path, name: str) -> Any:
    """Run a user's Python file and return what it calls `name`."""
    module = types.ModuleType(f"rackgym_user_{path.stem}")
    module.__file__ = str(path)
    source = read_text(path)
    sys.modules[module.__name__] = module  # Dataclasses look their module up while it runs.
    sys.path.insert(0, str(path.parent))
    try:
        exec(compile(source, path, "exec"), module.__dict__)
    except Exception as error:
        raise UserError(f"{path} failed to load: {explain_error(error)}") from error
    finally:
        # An unregistered module's code is sent to workers by value, so they need no copy of it.
        del sys.modules[module.__name__]
        sys.path.remove(str(path.parent))
    if not hasattr(module, name):
        raise UserError(f"{path} defines no {name}")
    return getattr(module, name)


def user_policy(
    task: Task, env_id: str, name: str, source: Any, settings: Mapping[str, Any]
) -> Policy:
    """Wrap a function, class or object."""
    if _plans(source):
        return _PlanningPolicy(task, env_id, name, source, settings)
    if hasattr(source, "decide"):
        return _StatePolicy(task, name, source, settings)
    if hasattr(source, "act_on_batch"):
        return _BatchPolicy(task, name, source, settings)
    if not callable(source):
        raise UserError(f"{name} is not callable, and has no method decide, plan or act_on_batch")
    return _ObservationPolicy(task, name, source, settings)


def _plans(source: Any) -> bool:
    """A policy of another form may well have a helper or a field named `plan`."""
    plan = getattr(source, "plan", None)
    if not callable(plan):
        return False
    kind = source if inspect.isclass(source) else type(source)
    has_other_form = any(name in dir(kind) for name in ("decide", "act_on_batch", "__call__"))
    return not has_other_form or "fork" in inspect.signature(plan).parameters


class _UserPolicy(Policy):
    """Gives each episode its own instance, and says where things went wrong."""

    def __init__(self, task: Task, name: str, source: Any, settings: Mapping[str, Any]) -> None:
        super().__init__(task)
        self.name, self.source, self.settings = name, source, settings
        self._instances: dict[int, Any] = {}
        mode: Any = getattr(source, "obs_mode", "dict")
        self.observer = observer_for(task, mode, getattr(source, "obs_rows", None))

    def instance(self, slot: int) -> Any:
        """A fresh one at each episode's start, so that state cannot leak between episodes."""
        if self.task.steps[slot] == 0 or slot not in self._instances:
            self._instances[slot] = self.new_instance()
        return self._instances[slot]

    def new_instance(self) -> Any:
        if inspect.isclass(self.source):
            return self.source(**self.settings)
        if inspect.isroutine(self.source):
            return lambda observation: self.source(observation, **self.settings)
        if self.settings:
            raise UserError("only a class or a function can take settings")
        return copy.deepcopy(self.source)

    @contextmanager
    def blamed(self, slot: int) -> Iterator[None]:
        episode, step = self.task.episodes[slot].number, self.task.steps[slot]
        try:
            yield
        except Exception as error:
            where = f"policy {self.name}, episode {episode}, step {step}"
            raise UserError(f"{where}: {explain_error(error)}") from error

    def checked(self, action: Any) -> Array:
        """`action` as an array, if it is in the action space."""
        *groups, num_candidates = self.task.choice_shape
        array = np.asarray(action)
        is_index = array.dtype.kind in "iu" and array.shape == tuple(groups)
        if not (is_index and (array >= 0).all() and (array < num_candidates).all()):
            count = f"{groups[0]} whole numbers" if groups else "a whole number"
            raise UserError(f"returned {action!r:.60}, not {count} from 0 to {num_candidates - 1}")
        return array.astype(np.int64)


class _ObservationPolicy(_UserPolicy):
    """`policy(observation) -> action`."""

    def choose(self, slots: Array, observation: Observation) -> Array:
        actions, observation = [], self.observer.show(slots, observation)
        for row, slot in enumerate(slots):
            with self.blamed(slot):
                actions.append(self.checked(self.answer(slot, row_of(observation, row))))
        return np.array(actions)

    def answer(self, slot: int, observation: Observation) -> Any:
        return self.instance(slot)(observation)

    def play(self, slots: Array) -> None:
        # One episode at a time keeps even a closure's own state in step with its episode.
        for row in range(len(slots)):
            self.play_by_candidates(slots[row : row + 1])


class _PlanningPolicy(_ObservationPolicy):
    """`policy.plan(observation, fork) -> action`."""

    def __init__(
        self, task: Task, env_id: str, name: str, source: Any, settings: Mapping[str, Any]
    ) -> None:
        super().__init__(task, name, source, settings)
        self._setup = EnvSetup(env_id, task.options, task.workload)
        self._showing = {
            name: getattr(source, name)
            for name in ("obs_mode", "obs_rows")
            if hasattr(source, name)
        }

    def answer(self, slot: int, observation: Observation) -> Any:
        if self.task.simulator.finished()[slot]:
            return np.argmax(self.task.action_mask[slot], axis=-1)
        return self.instance(slot).plan(
            observation, lambda seed: Fork(self._setup, self.task, slot, seed, **self._showing)
        )


class _BatchPolicy(_UserPolicy):
    """`policy.act_on_batch(observations) -> actions`, with no state between calls."""

    _act: Callable[[Any], Any] | None = None

    def choose(self, slots: Array, observation: Observation) -> Array:
        shown = self.observer.show(slots, observation)
        with self.blamed(slots[0]):
            actions = np.asarray(self.act_on_batch(copy.deepcopy(shown)))
            if actions.shape[:1] != slots.shape:
                raise UserError(f"returned shape {actions.shape} for {len(slots)} observations")
        for slot, action in zip(slots, actions, strict=True):
            with self.blamed(slot):
                self.checked(action)
        return actions.astype(np.int64)

    def act_on_batch(self, observation: Observation) -> Any:
        self._act = self._act or self.new_instance().act_on_batch
        return self._act(observation)


class _StatePolicy(_UserPolicy):
    """`policy.decide(view) -> the simulator's own action`."""

    def choose(self, slots: Array, observation: Observation) -> Array:
        task, actions = self.task, []
        for slot in slots:
            with self.blamed(slot):
                if task.simulator.finished()[slot]:
                    actions.append(np.argmax(task.action_mask[slot], axis=-1))
                else:
                    action = self.instance(slot).decide(task.view(slot))
                    actions.append(self.checked(task.candidate_for(slot, action)))
        return np.array(actions)

    def play(self, slots: Array) -> None:
        task = self.task
        for slot in slots:
            while not task.simulator.finished()[slot]:
                with self.blamed(slot):
                    task.act(slot, self.instance(slot).decide(task.view(slot)))


def explain_error(error: Exception) -> str:
    """What went wrong in a user's code, and where."""
    if isinstance(error, UserError):
        return str(error)
    frames = list(traceback.walk_tb(error.__traceback__))
    frames = [each for each in frames if not _is_in_a_library(each[0])] or frames
    place = (
        f" ({Path(frames[-1][0].f_code.co_filename).name}, line {frames[-1][1]})" if frames else ""
    )
    return f"{type(error).__name__}: {error}{'' if isinstance(error, SyntaxError) else place}"


def _is_in_a_library(frame: types.FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_installed = "site-packages" in Path(frame.f_code.co_filename).parts
    return is_installed or package in ("rackgym", *sys.stdlib_module_names)

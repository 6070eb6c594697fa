"""What the pipeline page shows: one episode of pipeline-v0, under any of its policies."""

import shlex
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Literal

from pydantic import Field

from rackgym.agents.baselines import baselines_of
from rackgym.agents.baselines.pipeline.schedules import IMPORTED
from rackgym.agents.contender import pretrained_files, resolve
from rackgym.envs.pipeline.options import DEFAULT_SPREADS, PipelineOptions
from rackgym.envs.pipeline.task import PipelineTask
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options, as_flags
from rackgym.sim.core.streams import Episode
from rackgym.sim.pipeline import documents
from rackgym.sim.pipeline.named import SCHEDULERS
from rackgym.web.messages import Document, named, number_limits

_ENV = "pipeline-v0"
_PAGE_OPTIONS = {*number_limits(PipelineOptions), "include_encoder", "include_generator", "reorder"}
"""No file is among them."""


class StepRequest(Options):
    """The body of POST /api/pipeline."""

    policy: str
    episode: int = Field(0, ge=0, lt=2**31)
    options: dict[str, Any] = {}
    trace: Literal["chrome", "perfetto"] | None = None

    @cached_property
    def env_options(self) -> PipelineOptions:
        """`options`, checked."""
        for name in self.options.keys() & PipelineOptions.model_fields.keys() - _PAGE_OPTIONS:
            raise UserError(f"a request may not set {name}")
        return PipelineOptions.parse(self.options)


class Schedules:
    """The policies that a request may name. Files are read only here."""

    def __init__(self, given: Mapping[str, str]) -> None:
        baselines = baselines_of(_ENV).values()
        self._about = {
            **dict.fromkeys(given, ("own", "Given with --pipeline-policy")),
            **dict.fromkeys(pretrained_files(_ENV), ("learned", "Learned, and ships with rackgym")),
            **{
                each.name: ("named" if each.name in SCHEDULERS else "heuristic", each.summary)
                for each in baselines
                if each is not IMPORTED and not each.is_oracle
            },
        }
        for name in (name for name in given if self._about[name][0] != "own"):
            raise UserError(f"the name {name!r} is built in; choose another")
        self._specs = {name: resolve(_ENV, given.get(name, name)) for name in self._about}

    def describe(self) -> Document:
        """What the pipeline page offers."""
        needs = {
            name: {
                "include_encoder": each.include_encoder,
                "include_generator": each.include_generator,
                "vpp_size": each.fixed_vpp_size,
            }
            for name, each in SCHEDULERS.items()
        }
        return {
            "policies": [
                {"name": name, "kind": kind, "description": description, "needs": needs.get(name)}
                for name, (kind, description) in self._about.items()
            ],
            "defaults": PipelineOptions().model_dump(include=_PAGE_OPTIONS) | DEFAULT_SPREADS,
            "limits": number_limits(PipelineOptions) | number_limits(StepRequest),
        }

    def play(self, asked: StepRequest) -> Iterator[tuple[str, Any]]:
        """The members of the reply."""
        spec = named("policy", asked.policy, self._specs)
        task = spec.task(EnvSetup.load(_ENV, asked.options), record=True)
        assert isinstance(task, PipelineTask)
        task.reset(0, Episode("evaluate", 0, asked.episode))
        spec.build(task).play(task.all_slots)
        timeline = task.simulator.timeline(0)
        simulation = documents.describe_timeline(timeline, seed=0)
        if asked.policy not in SCHEDULERS:
            followed = simulation["metadata"]["scheduler"]
            suffix = f" ({followed})" if followed in SCHEDULERS else ""
            simulation["metadata"]["scheduler"] = asked.policy + suffix
        if asked.trace:
            yield "trace", documents.trace(simulation, perfetto=asked.trace == "perfetto")
            return
        yield "simulation", simulation
        yield "metrics", task.results(0)
        yield "memory_cap", float(task.simulator.state.heads[0]["cap"])
        yield "weights", timeline.work.weights.tolist()
        yield "evaluate_command", _evaluate_command(asked.env_options)


def _evaluate_command(options: PipelineOptions) -> str:
    changed = {
        n: value for n, value in options.changed().items() if value != DEFAULT_SPREADS.get(n)
    }
    return shlex.join(["rackgym", "evaluate", "--env", _ENV, *as_flags(changed)])

"""`rackgym bench`."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field
from rich.table import Table

from rackgym import speed
from rackgym.agents.baselines import benchmarks_of
from rackgym.commands.flags import parse, peek, pick
from rackgym.envs.registry import REGISTRY, options_type
from rackgym.sim.core.options import Options
from rackgym.terminal import progress, stdout
from rackgym.workers import Workers


class BenchOptions(Options):
    """Measure each env's speed beside a yardstick: CartPole-v1 in a SyncVectorEnv of 256."""

    env: list[str] = []
    """Env ids. Default: all."""
    seconds: float = Field(3.0, gt=0, le=3600)
    """CPU time for each side of each measurement."""


def run(flags: Sequence[str]) -> None:
    env_types = {each: options_type(each) for each in peek(flags, "env")["env"]}
    given = parse("bench", flags, {"bench": BenchOptions, **env_types})
    options = BenchOptions.parse(pick(given, BenchOptions))
    jobs: list[tuple[str, str | None, dict[str, Any]]] = []
    for env_id in options.env or REGISTRY:
        env_options = pick(given, env_types.get(env_id, Options))
        labels = [None, *(each.label for each in benchmarks_of(env_id))]
        jobs += [(env_id, label, env_options) for label in labels]

    table = Table("env", "work", box=None)
    for name in ("per CPU-second", "yardstick", "ratio", "peak MB"):
        table.add_column(name, justify="right")
    with progress("Measuring", len(jobs)) as show:
        for done, job in enumerate(jobs, start=1):
            # A fresh process for each, so that the peak memory is its own.
            with Workers(2) as workers:
                ((_, (result, peak_mb)),) = workers.run(_measure, options.seconds, [job])
            rates = (f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in result)
            work = job[1] or f"steps of {speed.NUM_ENVS} envs"
            table.add_row(
                job[0], work, *rates, f"{result.ratio:.3g} x", f"{peak_mb:,.0f}" if peak_mb else "-"
            )
            show(done)
    stdout().print(table)


def _measure(
    seconds: float, env_id: str, label: str | None, options: Mapping[str, Any]
) -> tuple[speed.Speed, float | None]:
    if label is None:
        work = speed.env_steps(env_id, options)
    else:
        benchmark = next(each for each in benchmarks_of(env_id) if each.label == label)
        work = speed.baseline_work(benchmark)
    return speed.against_yardstick(work, seconds), speed.peak_memory_mb()

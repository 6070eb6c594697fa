"""Runs every policy on the same episodes."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.threads import PerThread, spread, threads_for
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation import MAX_EPISODES
from rackgym.evaluation.episodes import Played, Player, episodes_of, share_out
from rackgym.evaluation.fairness import explain_rows
from rackgym.evaluation.grid.results import GridEvaluation
from rackgym.evaluation.grid.settings import Settings, load_settings, spelled
from rackgym.evaluation.leaks import count_trained_on
from rackgym.evaluation.lineup import by_row, default_lineup, named_lineup, usable_in_all
from rackgym.evaluation.results import Evaluation, Row
from rackgym.sim.core.errors import UserError, whole_number
from rackgym.sim.core.streams import Episode, Split
from rackgym.terminal import log, progress
from rackgym.workers import Workers

_Job = tuple[PolicySpec, Sequence[Episode]]


def evaluate(
    env: str,
    policies: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    workers: int | Workers | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    **options: Any,
) -> Any:
    """Compare `policies` on evaluation episodes of `env`, made with its `options`.

    A policy is a name, a run folder, or a Python object such as a function from observation to
    action. The default is every baseline and pretrained policy. It returns an `Evaluation`, or for
    a `grid` such as `{"load": [0.7, 0.9]}`, a `GridEvaluation` that holds one for each setting.
    """
    seed = whole_number("seed", seed)
    if episodes is not None:
        episodes = whole_number("episodes", episodes, 1, MAX_EPISODES)
    env_id = env.removeprefix("rackgym:")
    settings = None if grid is None else load_settings(env_id, options, grid)
    setup, *others = settings.setups.values() if settings else [EnvSetup.load(env_id, options)]
    if policies is not None and (isinstance(policies, str) or not isinstance(policies, Iterable)):
        policies = [policies]
    with nullcontext(workers) if isinstance(workers, Workers) else Workers(workers) as pool:
        lineup = default_lineup(setup) if policies is None else named_lineup(setup, policies)
        lineup = usable_in_all(others, lineup, policies is not None)
        if settings:
            return compare_settings(settings, lineup, pool, episodes, seed)
        return compare_policies(setup, lineup, pool, episodes, seed)


def compare_settings(
    settings: Settings, lineup: Sequence[PolicySpec], workers: Workers, count: int | None, seed: int
) -> GridEvaluation:
    """Compare the policies in each setting."""

    said: list[str] = []  # of the first setting; the others say only what differs

    def compare_in(setup: EnvSetup, about: str) -> Evaluation:
        log.info("%s:", about)
        evaluation = compare_policies(setup, lineup, workers, count, seed, said=said)
        said[:] = said or evaluation.workload
        return evaluation

    evaluations = {
        values: compare_in(setup, f"With {spelled(dict(zip(settings.axes, values, strict=True)))}")
        for values, setup in settings.setups.items()
    }
    result = GridEvaluation(settings, evaluations, list(by_row(lineup)))
    result.level_jobs(partial(compare_in, about="Again, without the jobs that another drops"))
    return result


def compare_policies(
    setup: EnvSetup,
    lineup: Sequence[PolicySpec],
    workers: Workers,
    count: int | None = None,
    seed: int = 0,
    split: Split = "evaluate",
    said: Sequence[str] = (),
) -> Evaluation:
    """Play `count` episodes with each: by default the env's own number, or all a log's windows."""
    if not lineup:
        raise UserError("there is no policy to evaluate")
    for spec in lineup:
        spec.refuse_changed_files(setup)
    task = setup.task()
    episodes, windows = episodes_of(setup, split, seed, count)
    described = task.describe()
    if count and len(episodes) < count:
        held = f"{len(episodes):,} window{'s' * (len(episodes) > 1)}"
        described.append(
            f"Asked for {count:,} episodes, but there is only room for {held}, played once."
        )
    for line in described:
        if split == "evaluate" and line not in said:
            log.info(line)

    lineup = [spec.tuned(setup) for spec in lineup]
    rows = play_rows(setup, lineup, episodes, workers, pools=windows is not None)
    explain_rows(rows, setup, split)
    return Evaluation(setup, setup.stated_options(), seed, described, task.metrics, rows, windows)


def play_rows(
    setup: EnvSetup,
    lineup: Sequence[PolicySpec],
    episodes: Sequence[Episode],
    workers: Workers,
    pools: bool,
) -> list[Row]:
    """What the policies, and any untrained selves, do in these episodes."""
    everyone = [*lineup, *(each.untrained for each in lineup if each.untrained)]
    played, split = _play_all(setup, everyone, episodes, workers, pools), episodes[0].split
    return [_row(name, members, played, setup, split) for name, members in by_row(lineup).items()]


def _play_all(
    setup: EnvSetup,
    specs: Sequence[PolicySpec],
    episodes: Sequence[Episode],
    workers: Workers,
    pools: bool,
) -> dict[int, Played]:
    """Each policy's episodes, by its `id`."""
    threads = threads_for(setup.task()) if workers.is_this_process else 1
    size, threads = share_out(setup, episodes, threads)
    # What a user's policy sees side by side must not depend on the machine.
    has_users = threads > 1 and any(spec.runs_user_code for spec in specs)
    users_size = share_out(setup, episodes, 1)[0] if has_users else size
    # Neighbours with equal options share a simulator, and with it the episodes' starts.
    in_order = sorted(specs, key=lambda each: repr(each.options_in(setup).changed()))
    jobs = [
        (spec, batch)
        for is_users, most in ((True, users_size), (False, size))
        for batch in _batches(episodes, min(most, math.ceil(len(episodes) / workers.count)))
        for spec in in_order
        if spec.runs_user_code == is_users
    ]
    parts: dict[int, Played] = {}
    with progress(setup.env_id, len(jobs)) as show:
        for index, part in _run(
            partial(Player, setup, max(size, users_size), pools), jobs, workers, threads
        ):
            parts[index] = part
            show(len(parts))
    played = {id(spec): Played([], 0.0, []) for spec in specs}
    for index, (spec, _) in enumerate(jobs):
        played[id(spec)] = Played(*map(operator.add, played[id(spec)], parts[index]))
    return played


def _batches(episodes: Sequence[Episode], size: int) -> list[Sequence[Episode]]:
    return [episodes[first : first + size] for first in range(0, len(episodes), size)]


def _run(
    new_player: Callable[[], Player], jobs: Sequence[_Job], workers: Workers, threads: int
) -> Iterator[tuple[int, Played]]:
    """Each job's index and outcome. A user's Python is never run in two threads at once."""
    if threads == 1:
        yield from workers.run(Player.play, new_player(), jobs)
        return
    players = PerThread(new_player)
    for is_users in (True, False):
        chosen = [at for at, (spec, _) in enumerate(jobs) if spec.runs_user_code == is_users]
        played = spread(lambda at: players.own.play(*jobs[at]), chosen, 1 if is_users else threads)
        yield from zip(chosen, played, strict=True)


def _row(
    name: str,
    members: Sequence[PolicySpec],
    played: Mapping[int, Played],
    setup: EnvSetup,
    split: Split,
) -> Row:
    in_force = members[0].options_in(setup).changed()
    add_ons = {each: in_force[each] for each in setup.task_type.add_on_options if each in in_force}
    return Row(
        name,
        members,
        [played[id(member)] for member in members],
        [played[id(member.untrained)] for member in members if member.untrained],
        add_ons | ({"search": True} if members[0].search else {}),
        jobs_trained_on=count_trained_on(members, setup) if split == "evaluate" else 0,
    )

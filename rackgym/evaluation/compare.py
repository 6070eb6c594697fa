"""Runs every policy on the same episodes."""

import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby
from typing import Any

from rackgym.agents.policy_spec import PolicySpec
from rackgym.agents.threads import PerThread, Piles, spread, threads_for
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation import MAX_EPISODES
from rackgym.evaluation.episodes import Played, Player, episodes_of, share_out
from rackgym.evaluation.fairness import explain_rows
from rackgym.evaluation.grid.results import GridEvaluation
from rackgym.evaluation.grid.settings import Settings, load_settings, spelled
from rackgym.evaluation.leaks import count_trained_on
from rackgym.evaluation.lineup import by_row, default_lineup, named_lineup, usable_in_all
from rackgym.evaluation.python_call import python_call
from rackgym.evaluation.results import Evaluation, Row
from rackgym.evaluation.tally import shown_tally
from rackgym.sim.core.errors import UserError, whole_number
from rackgym.sim.core.streams import Episode, Split
from rackgym.terminal import log
from rackgym.workers import Workers

_NETWORK_BATCH = 25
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

    A policy is a name, a run folder, a Stable-Baselines3 model, or a Python object such as a
    function from observation to action. The default is every baseline and pretrained policy.
    A mapping names the rows. There, a list of policies that differ only in their training seed
    is one row, whose intervals cover both seeds and episodes.

    It returns an `Evaluation`, or for a `grid` such as `{"load": [0.7, 0.9]}`, a `GridEvaluation`
    that holds one for each setting. `seed` picks the episodes, and `workers` is a number of
    processes, which changes no result.

    >>> def nth_legal(n):
    ...     return lambda observation: np.flatnonzero(observation["action_mask"])[:n][-1]
    >>> rows = {"mine": [nth_legal(1), nth_legal(2), nth_legal(3)], "paper": "fgd"}
    >>> result = rackgym.evaluate("cluster-fill-v0", rows, episodes=5, num_node=8)
    >>> result.row("mine").values("allocation_pct").shape  # (seeds, episodes)
    (3, 5)
    """
    seed = whole_number("seed", seed)
    if episodes is not None:
        episodes = whole_number("episodes", episodes, 1, MAX_EPISODES)
    env_id = env.removeprefix("rackgym:")
    settings = None if grid is None else load_settings(env_id, options, grid)
    setup, *others = settings.setups.values() if settings else [EnvSetup.load(env_id, options)]
    if policies is not None and (isinstance(policies, str) or not isinstance(policies, Iterable)):
        policies = [policies]
    policies = _listed(policies)
    given = {"episodes": episodes, "seed": seed, "grid": settings and settings.axes, **options}
    command = python_call("rackgym.evaluate", env_id, policies, **given)
    with nullcontext(workers) if isinstance(workers, Workers) else Workers(workers) as pool:
        lineup = default_lineup(setup) if policies is None else named_lineup(setup, policies)
        lineup = usable_in_all(others, lineup, policies is not None)
        if not settings:
            evaluation = compare_policies(setup, lineup, pool, episodes, seed)
            evaluation.command = command
            return evaluation
        result = compare_settings(settings, lineup, pool, episodes, seed)
    for evaluation in result.evaluations.values():
        evaluation.command = command
    return result


def _listed(policies: Any) -> Any:
    """With each iterator, such as a folder's `glob`, as a list."""
    if isinstance(policies, Mapping):
        return {name: _listed(each) for name, each in policies.items()}
    is_several = isinstance(policies, list | tuple | set | Iterator)
    return [_listed(each) for each in policies] if is_several else policies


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
    jobs = _jobs(setup, specs, episodes, size, workers.count)
    parts: dict[int, Played] = {}
    sizes = [(spec.name, len(batch)) for spec, batch in jobs]
    with shown_tally(setup.env_id, sizes, workers) as (tally, done):
        new_player = partial(Player, setup, max(size for _, size in sizes), pools, tally)
        for index, part in _run(new_player, jobs, workers, threads):
            parts[index] = part
            done.add(index)
    played = {id(spec): Played([], 0.0, []) for spec in specs}
    for index, (spec, _) in enumerate(jobs):
        played[id(spec)] = Played(*map(operator.add, played[id(spec)], parts[index]))
    return played


def _jobs(
    setup: EnvSetup,
    specs: Sequence[PolicySpec],
    episodes: Sequence[Episode],
    size: int,
    workers: int,
) -> list[_Job]:
    """The batches of each policy. Ours play `size` episodes side by side."""
    share = math.ceil(len(episodes) / workers)
    sizes = {id(spec): min(size, share) for spec in specs}
    # What a user's policy sees side by side must not depend on the machine.
    if users := [spec for spec in specs if spec.runs_user_code]:
        sizes |= dict.fromkeys(map(id, users), min(share_out(setup, episodes, 1)[0], share))
    # Torch rounds by the size of a batch, so a network's does not depend on the workers either.
    if networks := [spec for spec in specs if spec.metadata and spec.metadata.network]:
        fixed = share_out(setup, episodes[:_NETWORK_BATCH], 1)[0]
        sizes |= {id(each): fixed for spec in networks for each in (spec, spec.untrained)}
    # Neighbours with equal options share a simulator, and with it the episodes' starts.
    in_order = sorted(specs, key=lambda each: repr(each.options_in(setup).changed()))
    return [
        (spec, batch)
        for most in dict.fromkeys(sizes[id(spec)] for spec in (*users, *specs))
        for batch in _batches(episodes, most)
        for spec in in_order
        if sizes[id(spec)] == most
    ]


def _batches(episodes: Sequence[Episode], size: int) -> list[Sequence[Episode]]:
    return [episodes[first : first + size] for first in range(0, len(episodes), size)]


def _run(
    new_player: Callable[[], Player], jobs: Sequence[_Job], workers: Workers, threads: int
) -> Iterator[tuple[int, Played]]:
    """Each job's index and outcome. A user's Python is never run in two threads at once."""
    if threads == 1:
        numbered = [(*job, at) for at, job in enumerate(jobs)]
        yield from workers.run(Player.play, new_player(), numbered)
        return
    players = PerThread(new_player)

    def play(at: int) -> tuple[int, Played]:
        return at, players.own.play(*jobs[at], at)

    yield from (play(at) for at, (spec, _) in enumerate(jobs) if spec.runs_user_code)
    ours = [at for at, (spec, _) in enumerate(jobs) if not spec.runs_user_code]
    # A thread that stays with its batch of episodes computes their starts only once.
    piles = Piles(pile for _, pile in groupby(ours, lambda at: jobs[at][1]))
    yield from spread(lambda _: play(piles.take()), ours, threads)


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

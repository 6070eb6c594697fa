"""Runs every policy on the same episodes."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from rackgym.agents.policy_spec import PolicySpec
from rackgym.envs.setup import EnvSetup
from rackgym.evaluation import MAX_EPISODES
from rackgym.evaluation.episodes import Played, Player, episodes_of, most_slots
from rackgym.evaluation.fairness import explain_rows
from rackgym.evaluation.leaks import count_trained_on
from rackgym.evaluation.lineup import default_lineup, named_lineup
from rackgym.evaluation.results import Evaluation, Row
from rackgym.sim.core.errors import UserError, whole_number
from rackgym.sim.core.streams import Episode, Split
from rackgym.terminal import log, progress
from rackgym.workers import Workers


def evaluate(
    env: str,
    policies: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    workers: int | Workers = 1,
    **options: Any,
) -> Evaluation:
    """Compare `policies` on evaluation episodes of `env`, made with its `options`.

    A policy is a name, a run folder, or a Python object such as a function from observation to
    action. The default is every baseline and pretrained policy.
    """
    seed = whole_number("seed", seed)
    if episodes is not None:
        episodes = whole_number("episodes", episodes, 1, MAX_EPISODES)
    setup = EnvSetup.load(env.removeprefix("rackgym:"), options)
    if policies is not None and (isinstance(policies, str) or not isinstance(policies, Iterable)):
        policies = [policies]
    lineup = default_lineup(setup) if policies is None else named_lineup(setup, policies)
    with nullcontext(workers) if isinstance(workers, Workers) else Workers(workers) as pool:
        return compare_policies(setup, lineup, pool, episodes, seed)


def compare_policies(
    setup: EnvSetup,
    lineup: Sequence[PolicySpec],
    workers: Workers,
    count: int | None = None,
    seed: int = 0,
    split: Split = "evaluate",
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
    for line in described * (split == "evaluate"):
        log.info(line)

    lineup = [spec.tuned(setup) for spec in lineup]
    groups: dict[str, list[PolicySpec]] = defaultdict(list)
    for spec in lineup:
        groups[spec.group or spec.name].append(spec)
    everyone = [*lineup, *(each.untrained for each in lineup if each.untrained)]
    played = _play_all(setup, everyone, episodes, workers, pools=windows is not None)
    rows = [_row(name, members, played, setup, split) for name, members in groups.items()]
    explain_rows(rows, setup, split)
    return Evaluation(setup, setup.stated_options(), seed, described, task.metrics, rows, windows)


def _play_all(
    setup: EnvSetup,
    specs: Sequence[PolicySpec],
    episodes: Sequence[Episode],
    workers: Workers,
    pools: bool,
) -> dict[int, Played]:
    """Each policy's episodes, by its `id`."""
    at_once = most_slots(setup, episodes)
    num_chunks = min(max(-(-len(episodes) // at_once), workers.count), len(episodes))
    size = -(-len(episodes) // num_chunks)
    # Neighbours with equal options share a simulator, and with it the episodes' starts.
    in_order = sorted(specs, key=lambda each: repr(each.options_in(setup).changed()))
    jobs = [
        (spec, episodes[first : first + size])
        for first in range(0, len(episodes), size)
        for spec in in_order
    ]
    parts: dict[int, Played] = {}
    with progress(setup.env_id, len(jobs)) as show:
        for index, part in workers.run(Player.play, Player(setup, size, pools), jobs):
            parts[index] = part
            show(len(parts))
    played = {id(spec): Played([], 0.0, []) for spec in specs}
    for index, (spec, _) in enumerate(jobs):
        played[id(spec)] = Played(*map(operator.add, played[id(spec)], parts[index]))
    return played


def _row(
    name: str,
    members: Sequence[PolicySpec],
    played: Mapping[int, Played],
    setup: EnvSetup,
    split: Split,
) -> Row:
    in_force = members[0].options_in(setup).changed()
    return Row(
        name,
        members,
        [played[id(member)] for member in members],
        [played[id(member.untrained)] for member in members if member.untrained],
        {each: in_force[each] for each in setup.task_type.add_on_options if each in in_force},
        jobs_trained_on=count_trained_on(members, setup) if split == "evaluate" else 0,
    )

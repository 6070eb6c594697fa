"""Runs every policy on the same episodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rackgym.agents.contender import Contender
from rackgym.envs.setup import make_task
from rackgym.envs.task import Task
from rackgym.evaluation.episodes import MOST_SLOTS, Played, Player
from rackgym.evaluation.lineup import default_lineup, named_lineup
from rackgym.evaluation.results import Evaluation, Row
from rackgym.luggage import Luggage
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.core.streams import Episode
from rackgym.terminal import log, progress
from rackgym.workers import Workers

MAX_EPISODES = 100_000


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
    env_id = env.removeprefix("rackgym:")
    task = make_task(env_id, options)
    count = task.default_episodes if episodes is None else episodes
    if not 1 <= count <= MAX_EPISODES or seed < 0:
        raise UserError(f"episodes must be from 1 to {MAX_EPISODES:,}, and seed not negative")
    if isinstance(policies, str):
        policies = [policies]
    lineup = default_lineup(env_id, options) if policies is None else named_lineup(env_id, policies)
    if not lineup:
        raise UserError("there is no policy to evaluate")
    for line in task.describe():
        log.info(line)

    everyone = [*lineup, *(each.untrained for each in lineup if each.untrained)]
    numbered = [Episode("evaluate", seed, number) for number in range(count)]
    with nullcontext(workers) if isinstance(workers, Workers) else Workers(workers) as pool:
        played = _play_all(env_id, options, everyone, numbered, pool)
    groups: dict[str, list[Contender]] = defaultdict(list)
    for contender in lineup:
        groups[contender.group or contender.name].append(contender)
    rows = [_row(name, members, played, task) for name, members in groups.items()]
    stated = stated_options(task.options, task.method_options)
    return Evaluation(env_id, stated, seed, task.describe(), task.metrics, rows)


def stated_options(options: Options, method_options: Sequence[str]) -> dict[str, Any]:
    """Those that change a run. A method option does even at its default: it binds the baselines."""
    given = [name for name in method_options if name in options.model_fields_set]
    return options.changed() | {name: options.portable()[name] for name in given}


def _play_all(
    env_id: str,
    options: Mapping[str, Any],
    contenders: Sequence[Contender],
    episodes: Sequence[Episode],
    workers: Workers,
) -> dict[int, Played]:
    """Each contender's episodes, by its `id`."""
    num_chunks = min(max(-(-len(episodes) // MOST_SLOTS), workers.count), len(episodes))
    size = -(-len(episodes) // num_chunks)
    luggage = Luggage.pack(env_id, [options] if workers.is_remote else [])
    # Neighbours with equal options share a simulator, and with it the episodes' starts.
    in_order = sorted(contenders, key=lambda each: repr(sorted(each.env_options({}).items())))
    jobs = [
        (contender, episodes[first : first + size])
        for first in range(0, len(episodes), size)
        for contender in in_order
    ]
    parts: dict[int, Played] = {}
    with progress(env_id, len(jobs)) as show:
        for index, part in workers.run(_play, (Player(env_id, size), luggage, options), jobs):
            parts[index] = part
            show(len(parts))
    played = {id(contender): Played([], 0.0) for contender in contenders}
    for index, (contender, _) in enumerate(jobs):
        results, cpu_s = played[id(contender)]
        played[id(contender)] = Played(results + parts[index].results, cpu_s + parts[index].cpu_s)
    return played


def _play(
    shared: tuple[Player, Luggage, Mapping[str, Any]],
    contender: Contender,
    episodes: Sequence[Episode],
) -> Played:
    player, luggage, options = shared
    return player.play(contender, luggage.relocate(options), episodes)


def _row(name: str, members: Sequence[Contender], played: Mapping[int, Played], task: Task) -> Row:
    given = task.options.changed()
    in_force = task.options.replace(**members[0].env_options(given)).changed()
    row = Row(
        name,
        members,
        [played[id(member)] for member in members],
        [played[id(member.untrained)] for member in members if member.untrained],
        {option: in_force[option] for option in task.add_on_options if option in in_force},
    )
    if len(members) > 1:
        row.notes.append(f"{len(members)} runs; intervals cover training seeds and episodes")
    cards = [member.card for member in members if member.card]
    if cards and not any(card.steps for card in cards):
        row.flags.append("teacher, unchanged" if cards[0].teacher else "untrained")
    for card in cards[:1]:
        trained = card.env_options | card.method
        own = (*task.method_options, *members[0].add_on)
        differences = [
            f"{option}={_short(trained.get(option, 'default'))}"
            for option in type(task.options).model_fields
            if option not in own and trained.get(option) != given.get(option)
        ]
        if differences:
            row.notes.append(f"trained with {', '.join(differences)}")
        row.flags += [
            f"{option}={card.method[option]}, as trained"
            for option, value in stated_options(task.options, task.method_options).items()
            if option in task.method_options and card.method.get(option, value) != value
        ]
    return row


def _short(value: Any) -> Any:
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value

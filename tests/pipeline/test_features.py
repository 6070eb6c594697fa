"""Every feature, by name, against its meaning in plain Python on a record of the ops started."""

from dataclasses import dataclass
from itertools import pairwise

import gymnasium as gym
import numpy as np

from tests.features import close_to, named

RANKS, MICROBATCHES, UNIT = 3, 8, 3.0
KINDS = {  # Mean time, memory, and which of a microbatch's weights scales them.
    "F": (1.0, 1, 0),
    "B": (2.0, -1, 0),
    "VF": (2.0, 0.5, 1),
    "VB": (4.0, -0.5, 1),
    "GF": (0.6, 0.5, 2),
    "GB": (0.7, -0.5, 2),
}
WAIT, NEXT_IN_LINE, LIGHTEST, HEAVIEST = range(4)


@dataclass
class Op:
    kind: str
    rank: int | None  # None until the microbatch has a home.
    time: float
    memory: float
    end: float | None = None


def chain(weights):
    llm = [("F", rank) for rank in range(RANKS)], [("B", rank) for rank in reversed(range(RANKS))]
    order = [("VF", None), *llm[0], ("GF", None), ("GB", None), *llm[1], ("VB", None)]
    return [
        Op(kind, rank, *np.multiply(KINDS[kind][:2], weights[KINDS[kind][2]]))
        for kind, rank in order
    ]


def to_do(ops):
    return [op for op in ops if op.end is None]


def home_work(ops):
    return sum(op.time for op in ops if op.kind not in "FB") / UNIT


class Plain:
    """One decision, given every microbatch's chain of ops."""

    def __init__(self, view, chains):
        self.view, self.chains, self.now, self.rank = view, chains, view.time, view.rank
        self.ops = [op for ops in chains for op in ops]
        self.admitted = [chains[number] for number in view.admitted]
        self.left = [ops for ops in chains if ops[0].end is None]

    def has_ended(self, op):
        return op.end is not None and op.end <= self.now + 1e-9

    def busy_for(self, rank):
        return max([0, *(op.end - self.now for op in self.ops if op.end and op.rank == rank)])

    def ready(self, rank, is_encoder):
        pairs = [pair for ops in self.admitted for pair in pairwise(ops)]
        ready = to_do(op for before, op in pairs if self.has_ended(before) and op.rank == rank)
        return sum(op.time for op in ready if (op.kind == "VB") == is_encoder) / UNIT

    def backlog(self, rank):
        return self.busy_for(rank) / UNIT + self.ready(rank, False)

    def overload(self):
        work = sum(op.time for op in to_do(self.ops)) + sum(map(self.busy_for, range(RANKS)))
        own = sum(op.time for op in to_do(self.ops) if op.rank == self.rank)
        return (own - work / RANKS) / UNIT

    def next_in(self, kind):
        for ops in self.admitted:
            ahead = to_do(ops)
            for place, op in enumerate(ahead):
                if (op.kind, op.rank) == (kind, self.rank):
                    ends_in = ops[-len(ahead) - 1].end - self.now
                    between = sum(each.time for each in ahead[:place] if each.kind in "FB")
                    return min((max(ends_in, self.busy_for(ahead[0].rank)) + between) / UNIT, 2)
        return 2

    def spare_memory(self):
        housed = [ops for ops in self.admitted if ops[0].rank == self.rank]
        held = sum(ops[0].memory for ops in housed if not self.has_ended(ops[-1]))
        return self.view.memory_cap - held - (RANKS - self.rank)

    def context(self):
        own = [op.kind for op in self.ops if op.end and op.rank == self.rank]
        held = sum(op.memory for op in self.ops if op.end and op.rank == self.rank)
        rank, works = self.rank, [home_work(ops) for ops in self.left] or [0]
        return {
            "position": rank / (RANKS - 1),
            "is_first": rank == 0,
            "is_last": rank == RANKS - 1,
            "memory_free": self.view.memory_cap - held,
            "live": (own.count("F") - own.count("B")) / RANKS,
            "forwards_done": min(own.count("F") / RANKS, 2),
            "backwards_left": (MICROBATCHES - own.count("B")) / RANKS,
            "to_admit": len(self.left) / RANKS,
            "awaiting_llm": sum(ops[1].end is None for ops in self.admitted) / RANKS,
            "next_forward_in": self.next_in("F"),
            "next_backward_in": self.next_in("B"),
            "can_forward": any(op.kind == "F" for op in self.view.ready),
            "ready_work": self.ready(rank, False),
            "ready_encoder_work": self.ready(rank, True),
            "rank_overload": self.overload(),
            "upstream_backlog": self.backlog((rank - 1) % RANKS),
            "downstream_backlog": self.backlog((rank + 1) % RANKS),
            "lightest_work": min(works),
            "heaviest_work": max(works),
            "spare_memory": self.spare_memory(),
        }

    def candidate(self, lane, ops):
        op, *later = to_do(ops)
        is_new, spare = op.kind == "VF", self.spare_memory()
        gap = min(self.next_in(kind) for kind in "FB" if kind != op.kind)
        crowding = {"VF": spare - op.memory < 0, "VB": -(1 if spare < 0 else 0)}
        return {
            "is_wait": 0,
            "is_admission": is_new,
            "is_lightest": lane == LIGHTEST,
            "is_heaviest": lane == HEAVIEST,
            "is_forward": op.kind == "F",
            "is_backward": op.kind == "B",
            "is_encoder_backward": op.kind == "VB",
            "is_generator": op.kind in ("GF", "GB"),
            "duration": op.time / UNIT,
            "memory_change": op.memory,
            "overrun": max(op.time / UNIT - gap, 0),
            "receiver_backlog": self.backlog(later[0].rank) if later else 0,
            "overload": self.overload() + home_work(ops) if is_new else 0,
            "age": 0 if is_new else self.admitted[::-1].index(ops) / RANKS,
            "crowds_llm": crowding.get(op.kind, 0),
        }

    def offers(self, task):
        """Each candidate's chain."""
        going = [op for op in self.view.ready if op.kind != "VF"]
        offers = {int(task.candidate_for(0, op)): self.chains[op.microbatch] for op in going}
        if self.left:
            in_order = sorted(self.left, key=home_work)
            offers |= {NEXT_IN_LINE: self.left[0], LIGHTEST: in_order[0], HEAVIEST: in_order[-1]}
        return offers


def test_features(tmp_path):
    rows = [f"{1 + n / 200},{0.5 + n / 30},{1.5 - n / 70}" for n in range(50)]
    table = tmp_path / "weights.csv"
    table.write_text("\n".join(["llm_weight,encoder_weight,generator_weight", *rows]))
    sizes = {"pp_size": RANKS, "num_microbatches": MICROBATCHES, "memory_cap": 4}
    env = gym.make("rackgym:pipeline-v0", include_generator=True, weights=table, **sizes)
    (observation, info), task = env.reset(seed=0), env.unwrapped.task
    chains, draw, seen = list(map(chain, task.view(0).weights)), np.random.default_rng(0), set()
    while np.isnan(info["return"]):
        plain = Plain(task.view(0), chains)
        offers, legal = plain.offers(task), observation["action_mask"].nonzero()[0]
        assert named(env, observation) == close_to(plain.context())
        for lane in legal:
            found = named(env, observation, lane)
            waiting = dict.fromkeys(found, 0) | {"is_wait": 1}
            assert found == close_to(plain.candidate(lane, offers[lane]) if lane else waiting)
            seen |= {name for name, value in found.items() if value}
        if (lane := draw.choice(legal)) != WAIT:
            for op in offers[lane]:
                op.rank = plain.rank if op.rank is None else op.rank
            op = to_do(offers[lane])[0]
            op.end = plain.now + op.time
        observation, *_, info = env.step(lane)
    assert seen == set(task.candidate_features)

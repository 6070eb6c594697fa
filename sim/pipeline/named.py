"""The named schedules, and the shapes that each can take."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.pipeline import bigmac
from rackgym.sim.pipeline import constructions as closed
from rackgym.sim.pipeline.ops import Shape
from rackgym.sim.pipeline.schedule import Order, Schedule


@dataclass(frozen=True)
class Scheduler:
    """Makes one named schedule for any shape that it can take."""

    name: str
    description: str
    orders: Callable[[Shape], list[Order]]
    include_encoder: bool = False
    include_generator: bool = False
    uses_vpp: bool = False
    uses_ve_forward_limit: bool = False
    needs_whole_groups: bool = False
    extra_ranks: int = 0
    """Ranks that hold only the encoder or the generator."""
    splits_backward: bool = False
    fixed_vpp_size: int | None = None

    def refusal(self, shape: Shape, *, is_budget: bool = False) -> str | None:
        """Why it cannot take a shape. With `is_budget`, `pp_size` includes the extra ranks."""
        p, m = shape.pp_size, shape.num_microbatches
        if is_budget and p <= self.extra_ranks:
            return (
                f"{self.name} keeps {self.extra_ranks} of its ranks from the LLM, "
                f"so it takes a pp_size of {self.extra_ranks + 1} or more, not {p}"
            )
        if self.needs_whole_groups and m % p:
            below = max(m // p, 1) * p
            return (
                f"{self.name} takes a num_microbatches that is a multiple of pp_size, "
                f"such as {below} or {below + p}, not {m}"
            )
        if self.fixed_vpp_size not in (None, shape.vpp_size):
            return f"{self.name} takes a vpp_size of {self.fixed_vpp_size}, not {shape.vpp_size}"
        return None

    def schedule(self, shape: Shape, *, is_budget: bool = False) -> Schedule:
        """Its schedule, or a `UserError` that says which shapes it can take."""
        if reason := self.refusal(shape, is_budget=is_budget):
            raise UserError(reason)
        return _planned(
            self,
            shape.pp_size - self.extra_ranks * is_budget,
            shape.vpp_size if self.uses_vpp else 1,
            shape.num_microbatches,
            shape.ve_forward_limit if self.uses_ve_forward_limit else 1,
        )


@lru_cache(maxsize=16)
def _planned(scheduler: Scheduler, p: int, v: int, m: int, limit: int) -> Schedule:
    shape = Shape.model_construct(pp_size=p, vpp_size=v, num_microbatches=m, ve_forward_limit=limit)
    orders = scheduler.orders(shape)
    return Schedule.from_orders(scheduler.name, orders, is_chunked=scheduler.uses_vpp)


def _by_rank(order: Callable[[Shape, int], Order]) -> Callable[[Shape], list[Order]]:
    return lambda shape: [order(shape, rank) for rank in range(shape.pp_size)]


def _sandwich(filling: Callable[[Shape, int], Order]) -> Callable[[Shape], list[Order]]:
    return _by_rank(lambda shape, rank: closed.sandwich(shape, rank, filling(shape, rank)))


def _dist_train(*, has_generator: bool) -> Callable[[Shape], list[Order]]:
    return lambda shape: [
        closed.dist_train(shape, rank, has_generator)
        for rank in range(shape.pp_size + 1 + has_generator)
    ]


_ALL = (
    Scheduler("GPipe", "All forwards, then all backwards", _by_rank(closed.gpipe)),
    Scheduler("Schedule1F1B", "One forward and one backward in turn", _by_rank(closed.one_f_one_b)),
    Scheduler(
        "VPP1F1BSchedule",
        "1F1B, interleaved over each rank's chunks",
        _by_rank(closed.interleaved),
        uses_vpp=True,
        needs_whole_groups=True,
    ),
    Scheduler(
        "Sandwich",
        "The encoder's forwards, 1F1B, then the encoder's backwards",
        _sandwich(closed.one_f_one_b),
        include_encoder=True,
        needs_whole_groups=True,
    ),
    Scheduler(
        "SandwichVPP",
        "Sandwich around interleaved 1F1B",
        _sandwich(closed.interleaved),
        include_encoder=True,
        uses_vpp=True,
        needs_whole_groups=True,
    ),
    Scheduler(
        "BigMac",
        "The encoder nested in 1F1B, with few activations kept",
        lambda shape: bigmac.BigMac(shape).plan(),
        include_encoder=True,
        uses_ve_forward_limit=True,
        needs_whole_groups=True,
    ),
    Scheduler(
        "BigMacVPP",
        "The encoder nested in interleaved 1F1B",
        lambda shape: bigmac.BigMacVPP(shape).plan(),
        include_encoder=True,
        uses_vpp=True,
        uses_ve_forward_limit=True,
        needs_whole_groups=True,
    ),
    Scheduler(
        "UnifiedBigMacVPP",
        "The encoder and the generator nested in interleaved 1F1B",
        lambda shape: bigmac.UnifiedBigMacVPP(shape).plan(),
        include_encoder=True,
        include_generator=True,
        uses_vpp=True,
        uses_ve_forward_limit=True,
        needs_whole_groups=True,
    ),
    Scheduler(
        "DistTrainEncoder1F1B",
        "1F1B with the encoder on a rank of its own",
        _dist_train(has_generator=False),
        include_encoder=True,
        extra_ranks=1,
    ),
    Scheduler(
        "DistTrain1F1B",
        "1F1B with the encoder and the generator on ranks of their own",
        _dist_train(has_generator=True),
        include_encoder=True,
        include_generator=True,
        extra_ranks=2,
    ),
    Scheduler(
        "ZB-H1",
        "1F1B whose weight gradients fill bubbles",
        _by_rank(closed.zb_h1),
        splits_backward=True,
    ),
    Scheduler(
        "ZB-V",
        "Two chunks in a V, whose weight gradients fill bubbles",
        _by_rank(closed.zb_v),
        uses_vpp=True,
        splits_backward=True,
        fixed_vpp_size=2,
    ),
)
SCHEDULERS = {scheduler.name: scheduler for scheduler in _ALL}


def scheduler_named(name: str) -> Scheduler:
    """One of `SCHEDULERS`."""
    if name not in SCHEDULERS:
        raise unknown("scheduler", name, SCHEDULERS)
    return SCHEDULERS[name]


def describe_parts(include_encoder: bool, include_generator: bool) -> str:
    """What a model has beside its LLM, in words."""
    encoder = "an encoder" if include_encoder else "no encoder"
    return f"{encoder} and {'a' if include_generator else 'no'} generator"

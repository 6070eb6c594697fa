"""The schedules whose order has a closed form. Each function gives one rank's list."""

from collections.abc import Iterator
from itertools import count

from rackgym.sim.pipeline.ops import GB, GF, INPUT_GRAD, VB, VF, WEIGHT_GRAD, B, F, Shape
from rackgym.sim.pipeline.schedule import Order


def gpipe(shape: Shape, rank: int) -> Order:
    """Every forward, then every backward in reverse."""
    forwards = _each_microbatch(shape, F, rank)
    return forwards + _each_microbatch(shape, B, rank)[::-1]


def one_f_one_b(shape: Shape, rank: int) -> Order:
    """After a warm-up, one backward and one forward in turn."""
    forwards, backwards = (_each_microbatch(shape, kind, rank) for kind in (F, B))
    return _alternate(forwards, backwards, shape.pp_size - rank)


def interleaved(shape: Shape, rank: int) -> Order:
    """1F1B over several chunks, which take turns with one group of microbatches each."""
    p, v = shape.pp_size, shape.vpp_size
    turns = [(k // (p * v) * p + k % p, k // p % v) for k in range(shape.num_microbatches * v)]
    forwards = [(F, microbatch, chunk * p + rank) for microbatch, chunk in turns]
    backwards = [(B, microbatch, (v - 1 - chunk) * p + rank) for microbatch, chunk in turns]
    return _alternate(forwards, backwards, p * (v - 1) + 2 * (p - 1 - rank) + 1)


def sandwich(shape: Shape, rank: int, filling: Order) -> Order:
    """The rank's share of the encoder's forwards, an LLM list, and the encoder's backwards."""
    own = range(rank, shape.num_microbatches, shape.pp_size)
    return [(VF, each, 0) for each in own] + filling + [(VB, each, 0) for each in own]


def dist_train(shape: Shape, rank: int, has_generator: bool) -> Order:
    """1F1B in which the encoder, and any generator, is a stage with a rank of its own."""
    p = shape.pp_size
    kinds = (VF, VB) if rank == 0 else (F, B) if rank <= p else (GF, GB)
    stage = min(max(rank - 1, 0), p - 1)
    forwards, backwards = (_each_microbatch(shape, kind, stage) for kind in kinds)
    return _alternate(forwards, backwards, p + 1 + has_generator - rank)


def zb_h1(shape: Shape, rank: int) -> Order:
    """1F1B with split backwards, whose weight gradients lag by the rank's number."""
    order: Order = []
    for kind, microbatch, _ in one_f_one_b(shape, rank):
        order.append((INPUT_GRAD if kind == B else F, microbatch, rank))
        if kind == B and microbatch >= rank:
            order.append((WEIGHT_GRAD, microbatch - rank, rank))
    put_off = range(max(shape.num_microbatches - rank, 0), shape.num_microbatches)
    return order + [(WEIGHT_GRAD, microbatch, rank) for microbatch in put_off]


def zb_v(shape: Shape, rank: int) -> Order:
    """Two chunks laid out as a V, in the order of PyTorch's ZBVZeroBubble."""
    p, m = shape.pp_size, shape.num_microbatches
    f0, i0, w0 = (_endless(kind, rank) for kind in (F, INPUT_GRAD, WEIGHT_GRAD))
    f1, i1, w1 = (_endless(kind, 2 * p - 1 - rank) for kind in (F, INPUT_GRAD, WEIGHT_GRAD))
    planned = max(m, 2 * p - 1)  # A shorter step is cut out of the shortest that fills the V.
    phases = (
        ([f0], 2 * (p - rank) - 1),
        ([f1, f0], rank),
        ([f1, i1, w1], p - rank),
        ([f0, i0, w0, f1, i1, w1], planned - p),
        ([i0, i1], rank),
        ([i0, w0], p - rank),
        ([w1], rank),
        ([w0], rank),
    )
    order = [next(ops) for pattern, repeats in phases for ops in pattern * repeats]
    return [op for op in order if op[1] < m]


def _each_microbatch(shape: Shape, kind: int, stage: int) -> Order:
    return [(kind, microbatch, stage) for microbatch in range(shape.num_microbatches)]


def _endless(kind: int, stage: int) -> Iterator[tuple[int, int, int]]:
    return ((kind, microbatch, stage) for microbatch in count())


def _alternate(forwards: Order, backwards: Order, warm_up: int) -> Order:
    order = forwards[:warm_up]
    for index, backward in enumerate(backwards):
        order += [backward, *forwards[warm_up + index : warm_up + index + 1]]
    return order

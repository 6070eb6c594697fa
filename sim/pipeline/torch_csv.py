"""The schedule CSV of `torch.distributed.pipelining`: a row for each rank, cells such as `4B0`."""

import re
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

from rackgym.sim.core.errors import UserError
from rackgym.sim.io.inputs import read_text
from rackgym.sim.io.tables import SEPARATORS
from rackgym.sim.pipeline.ops import (
    ENCODER,
    GENERATOR,
    INPUT_GRAD,
    KIND_NAMES,
    LLM,
    MAX_LLM_OPS,
    MAX_RANKS,
    PART_OF,
    VF,
    WEIGHT_GRAD,
    B,
    F,
)
from rackgym.sim.pipeline.schedule import Order, Schedule

MAX_CSV_BYTES = 8 * 2**20
_LETTERS = "FBFBFBIW"
_OP = re.compile(r"(\d{1,9})([FBIW])(\d{1,9})")
_NOT_COMPUTE = re.compile(r"\d+(UNSHARD|RESHARD|REDUCE_GRAD|(SEND|RECV)_[FB])\d*")
_COMPLETE = ([F, B], [F, INPUT_GRAD, WEIGHT_GRAD])


def torch_csv(schedule: Schedule, *, llm_only: bool = False) -> str:
    """The file's text. An encoder or generator with a rank of its own becomes an ordinary stage.

    Microbatches are renumbered in the order of the last stage's forwards, which PyTorch needs.
    """
    ops, parts = schedule.ops, PART_OF[schedule.ops["kind"]]
    if llm_only:
        ops, stages = ops[parts == LLM], ops["stage"][parts == LLM]
    elif schedule.spreads_a_part():
        raise UserError(
            f"{schedule.name} spreads its encoder over the LLM's ranks, and in PyTorch's CSV a "
            "stage lives on one rank; only its LLM ops can be exported"
        )
    else:
        stages = ops["stage"] + schedule.has(VF) - (parts == ENCODER) + (parts == GENERATOR)
    letters = np.array(list(_LETTERS))[ops["kind"]]
    numbers = np.argsort(ops["microbatch"][(stages == stages.max()) & (letters == "F")])
    rows: dict[int, list[str]] = {}
    for rank, *cell in zip(ops["rank"], stages, letters, numbers[ops["microbatch"]], strict=True):
        rows.setdefault(rank, []).append("".join(map(str, cell)))
    return "".join(",".join(cells) + "\n" for cells in rows.values())


def read_schedule(path: Path) -> Schedule:
    """A complete schedule that does not deadlock, with every stage taken as one of the LLM's."""
    orders: list[Order] = []
    for number, line in enumerate(read_text(path, MAX_CSV_BYTES).split("\n"), start=1):
        cells = re.findall(rf"[^{SEPARATORS}\s\"']+", line)
        is_title = not orders and not any(_OP.fullmatch(cell.upper()) for cell in cells)
        if cells and not is_title and not cells[0].startswith("#"):
            orders.append(_order(f"{path}, line {number}", cells))
        if len(orders) > MAX_RANKS or sum(map(len, orders)) > MAX_LLM_OPS:
            raise UserError(f"{path} is over the limit of {MAX_RANKS} ranks or {MAX_LLM_OPS:,} ops")
    if not orders:
        raise UserError(f"{path} has no cells such as 0F0 (stage, F, B, I or W, microbatch)")
    num_stages = _check_complete(path, orders)
    schedule = Schedule.from_orders(path.name, orders, is_chunked=num_stages > len(orders))
    _ = schedule.sequence
    return schedule


def _order(place: str, cells: list[str]) -> Order:
    order = []
    for cell in cells:
        if op := _OP.fullmatch(cell.upper()):
            order.append((KIND_NAMES.index(op[2]), int(op[3]), int(op[1])))
        elif not _NOT_COMPUTE.fullmatch(cell.upper()):
            raise UserError(f"{place}: {cell[:40]!r} is not an op such as 0F0, 0B0, 0I0 or 0W0")
    if not order:
        raise UserError(f"{place}: this rank computes nothing")
    return order


def _check_complete(path: Path, orders: list[Order]) -> int:
    """Refuse lists with an op missing, repeated or misplaced; return the number of stages."""
    homes: dict[int, int] = {}
    kinds: dict[tuple[int, int], list[int]] = {}
    for rank, order in enumerate(orders):
        for (kind, microbatch, stage), count in Counter(order).items():
            if homes.setdefault(stage, rank) != rank:
                raise UserError(f"{path}: stage {stage} is on ranks {homes[stage]} and {rank}")
            if count > 1:
                raise UserError(f"{path}: {stage}{_LETTERS[kind]}{microbatch} is there twice")
            kinds.setdefault((stage, microbatch), []).append(kind)
    # A gap shows within as many steps as there are ops, however large a stray number is.
    sizes = [min(max(numbers) + 1, len(kinds) + 1) for numbers in zip(*kinds, strict=True)]
    for stage, microbatch in product(*map(range, sizes)):
        found = sorted(kinds.get((stage, microbatch), []))
        if found not in _COMPLETE:
            letters = " and ".join(_LETTERS[kind] for kind in found) or "no op"
            raise UserError(
                f"{path}: stage {stage} has {letters} for microbatch {microbatch}, "
                "and needs F and B, or F, I and W"
            )
    return len(homes)

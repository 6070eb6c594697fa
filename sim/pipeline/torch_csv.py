"""The schedule CSV of `torch.distributed.pipelining`: a row for each rank, cells such as `4B0`."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from rackgym.sim.core.errors import UserError
from rackgym.sim.io.inputs import read_text
from rackgym.sim.io.notes import counted
from rackgym.sim.io.tables import HEADER_SEARCH_LINES, SEPARATORS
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
_OP = re.compile(r"([0-9]{1,9})([FBIW])([0-9]{1,9})")
_NOT_COMPUTE = re.compile(r"[0-9]+(UNSHARD|RESHARD|REDUCE_GRAD|(SEND|RECV)_[FB])[0-9]*")
_OVERLAP = re.compile(r"\(([^()]*)\)OVERLAP_F_B")
# Nothing separates cells inside brackets. A scan for ")" ends at the next "(", so time is linear.
_CELL = re.compile(rf"(?=[^{SEPARATORS}\s\"'])(?:\([^()]*+\))?+[^{SEPARATORS}\s\"']*+")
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
    return read_schedule_with_notes(path)[0]


def read_schedule_with_notes(path: Path) -> tuple[Schedule, list[str]]:
    """The same, and sentences about what is not timed as the file says."""
    rows = _Rows()
    for number, line in enumerate(read_text(path, MAX_CSV_BYTES).split("\n"), start=1):
        if line and (cells := _CELL.findall(line)) and not cells[0].startswith("#"):
            rows.add(path, number, cells)
    if not rows.orders:
        raise UserError(f"{path} has no cells such as 0F0 (stage, F, B, I or W, microbatch)")
    num_stages = _check_complete(path, rows.orders)
    is_chunked = num_stages > len(rows.orders)
    schedule = Schedule.from_orders(path.name, rows.orders, is_chunked=is_chunked)
    _ = schedule.sequence
    return schedule, [f"{path.name}: {note}." for note in rows.notes()]


class _Rows:
    """Each rank's ops so far, and what was passed over."""

    def __init__(self) -> None:
        self.orders: list[Order] = []
        self._num_ops = 0
        self._title_lines: list[int] = []
        self._overlaps: list[str] = []
        self._not_compute: list[str] = []

    def add(self, path: Path, line: int, cells: list[str]) -> None:
        may_be_title = not self.orders and len(self._title_lines) < HEADER_SEARCH_LINES
        if may_be_title and not any(_is_action(cell.upper()) for cell in cells):
            self._title_lines.append(line)
            return
        place, order = f"{path}, line {line}", Order()
        for action in (action for cell in cells for action in self._actions(cell)):
            if op := _OP.fullmatch(action.upper()):
                order.append((KIND_NAMES.index(op[2]), int(op[3]), int(op[1])))
            elif _NOT_COMPUTE.fullmatch(action.upper()):
                self._not_compute.append(action)
            else:
                raise UserError(
                    f"{place}: {action[:40]!r} is not an op such as 0F0, 0B0, 0I0, 0W0 "
                    "or (0F1;1B0)OVERLAP_F_B"
                )
            if len(self.orders) == MAX_RANKS or self._num_ops + len(order) > MAX_LLM_OPS:
                raise UserError(
                    f"{path} is over the limit of {MAX_RANKS} ranks or {MAX_LLM_OPS:,} ops"
                )
        if not order:
            raise UserError(f"{place}: this rank computes nothing")
        self.orders.append(order)
        self._num_ops += len(order)

    def notes(self) -> Iterator[str]:
        if self._title_lines:
            yield f"skipped {counted('line', self._title_lines)} above the first rank"
        if self._not_compute:
            yield f"no time passes in {counted('communication cell', self._not_compute)}"
        if self._overlaps:
            yield f"the ops run in turn in {counted('OVERLAP_F_B cell', self._overlaps)}"

    def _actions(self, cell: str) -> list[str]:
        """PyTorch's runtime also does an overlap's actions in turn, unless it is given a hook."""
        overlap = _OVERLAP.fullmatch(cell.upper())
        actions = list(filter(None, map(str.strip, overlap[1].split(";")))) if overlap else []
        if actions:
            self._overlaps.append("+".join(actions))
        return actions or [cell]


def _is_action(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in (_OP, _NOT_COMPUTE, _OVERLAP))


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

"""A user's table of measured microbatches."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.io.columns import parse_columns
from rackgym.sim.io.inputs import read_text
from rackgym.sim.io.notes import counted
from rackgym.sim.pipeline.ops import PART_NAMES
from rackgym.sim.pipeline.workload import MAX_WEIGHT

MAX_TABLE_BYTES = 64 * 2**20
COLUMNS = tuple(f"{part}_weight" for part in PART_NAMES)


def read_weights(path: Path, has_part: Sequence[bool]) -> tuple[Array, list[str]]:
    """[row, part] weights, 1 where a column is absent; and what was assumed or left unused."""
    table, unread = parse_columns(path, read_text(path, MAX_TABLE_BYTES), [COLUMNS], COLUMNS)
    weights, absent = np.ones((len(table), len(COLUMNS))), []
    for part, column in enumerate(COLUMNS):
        if column in table:
            weights[:, part] = table.numbers(column, low=0, high=MAX_WEIGHT)
            unread += [column] * (not has_part[part])
        elif has_part[part]:
            absent.append(column)
    notes = [f"{path.name} has no {' or '.join(absent)}, so 1 is assumed."] if absent else []
    if unread:
        notes.append(f"{path.name}: no use is made of {counted('column', unread)}.")
    return weights, notes

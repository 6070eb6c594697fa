"""A user's table of measured microbatches."""

from pathlib import Path

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.io.inputs import read_text
from rackgym.sim.io.tables import parse_table, possible_headers
from rackgym.sim.pipeline.ops import PART_NAMES
from rackgym.sim.pipeline.workload import MAX_WEIGHT

MAX_TABLE_BYTES = 64 * 2**20
COLUMNS = tuple(f"{part}_weight" for part in PART_NAMES)


def read_weights(path: Path) -> tuple[Array, list[str]]:
    """[row, part] weights, 1 where a column is absent; and the columns that were found."""
    text = read_text(path, MAX_TABLE_BYTES)
    named = (name for _, _, names in possible_headers(text) for name in names if name in COLUMNS)
    table = parse_table(path, text, [next(named, " or ".join(COLUMNS))], COLUMNS)
    weights = np.ones((len(table), len(COLUMNS)))
    for part, column in enumerate(COLUMNS):
        if column in table:
            weights[:, part] = table.numbers(column, low=0, high=MAX_WEIGHT)
    return weights, [column for column in COLUMNS if column in table]

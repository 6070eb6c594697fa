"""A user's table of measured microbatches."""

from pathlib import Path

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.files import read_text
from rackgym.sim.core.tables import parse_table, possible_headers
from rackgym.sim.pipeline.ops import PART_NAMES
from rackgym.sim.pipeline.workload import MAX_WEIGHT

MAX_TABLE_BYTES = 64 * 2**20
COLUMNS = tuple(f"{part}_weight" for part in PART_NAMES)
_FEWEST_SUMMED_ROWS = 3


def read_weights(path: Path) -> tuple[Array, list[str]]:
    """[row, part] weights, 1 where a column is absent; and the columns that were found."""
    text = read_text(path, MAX_TABLE_BYTES)
    named = (name for _, _, names in possible_headers(text) for name in names if name in COLUMNS)
    table = parse_table(path, text, [next(named, " or ".join(COLUMNS))], COLUMNS)
    weights = np.ones((len(table), len(COLUMNS)))
    columns = [column for column in COLUMNS if column in table]
    found = [COLUMNS.index(column) for column in columns]
    for part, column in zip(found, columns, strict=True):
        weights[:, part] = table.numbers(column, low=0, high=MAX_WEIGHT)
    if len(table) > _FEWEST_SUMMED_ROWS and _ends_in_a_total(weights[:, found]):
        is_last = np.arange(len(table)) == len(table) - 1
        table.refuse(is_last, columns[0], "is the total of the rows above; remove or move this row")
    return weights, columns


def _ends_in_a_total(values: Array) -> bool:
    return bool(values[-1].any() and np.allclose(values[:-1].sum(axis=0), values[-1], rtol=1e-3))

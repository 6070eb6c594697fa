"""A view's lazy rows read like the list that they stand for."""

import copy
from typing import NamedTuple

import numpy as np
import pytest

from rackgym.envs.rows import Rows


class Square(NamedTuple):
    side: int
    area: int


def squares(count, read):
    sides = np.arange(count)

    def area(span):
        read.extend(sides[span])
        return sides[span] ** 2

    return Rows(Square, count, side=sides.__getitem__, area=area)


@pytest.mark.parametrize("count", [0, 1, 16, 200])
def test_rows_read_like_a_list(count):
    rows, plain = squares(count, []), [Square(side, side * side) for side in range(count)]
    for read in (list, len, bool, repr, copy.deepcopy, lambda each: [*reversed(each)]):
        assert read(rows) == read(plain)
    assert [rows[index] for index in range(-count, count)] == plain * 2 == rows + rows
    assert rows[-3::-2] == plain[-3::-2]
    assert rows == plain != [*rows[:], None]
    assert rows.area.tolist() == [each.area for each in plain]
    with pytest.raises(IndexError):
        rows[count]


def test_a_search_that_ends_early_makes_few_rows():
    rows = squares(100_000, read := [])
    assert next(each for each in rows if each.area > 5) == rows[3]
    assert len(read) < 20

"""Which windows of a log are independent of each other. A backlog ties together those it spans."""

import numpy as np

from rackgym.sim.core.arrays import Array

ANY_BACKLOG, HEAVY_BACKLOG = 0.02, 0.25
"""Waiting that earlier jobs carry into a window, as a share of the waiting of its own jobs."""


def independent_samples(edges: Array, submit_s: Array, start_s: Array) -> Array:
    """For each window between the rows `edges`, the number of its sample.

    The times are those of the whole log under one fixed baseline; a job that never ran starts at
    NaN. A sample ends only where no backlog is carried on. It also has at least as many windows as
    the heavy backlogs so far usually span: a lull would otherwise pass for many samples of a
    log that is mostly decided by a few long jams.
    """
    size = edges[1] - edges[0]
    tiles = np.concatenate([np.arange(edges[0] % size, edges[0], size), edges])
    start_s = np.fmax(start_s, submit_s)[: edges[-1]]
    own_s = np.add.reduceat(start_s - submit_s[: edges[-1]], tiles[:-1])
    carried_s = _carried_s(tiles[:-1], submit_s, start_s)
    jams = np.cumsum(carried_s <= HEAVY_BACKLOG * own_s)
    shortest = round(float(np.bincount(jams)[jams] @ own_s) / max(own_s.sum(), 1))

    samples, length = [0], 1
    for is_tied in (carried_s > ANY_BACKLOG * own_s)[len(tiles) - len(edges) + 1 :]:
        begins = not is_tied and length >= shortest
        samples.append(samples[-1] + begins)
        length = 1 if begins else length + 1
    return np.array(samples)


def _carried_s(rows: Array, submit_s: Array, start_s: Array) -> Array:
    """For each of the `rows`, how long in all the earlier jobs still wait after it arrives."""
    first = np.searchsorted(rows, np.arange(len(start_s)), "right")
    end = np.searchsorted(submit_s[rows], start_s)
    spans = end > first

    def total(amounts: Array) -> Array:
        opening, closing = (np.bincount(at[spans], amounts, len(rows) + 1) for at in (first, end))
        return np.asarray((opening - closing).cumsum()[:-1])

    waiting = total(np.ones(spans.sum()))
    return np.where(waiting > 0, total(start_s[spans]) - waiting * submit_s[rows], 0)

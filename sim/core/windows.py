"""Which stretch of a recorded log an episode plays, so that evaluation never meets trained jobs."""

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import DAY_S
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import SPLITS, Episode

_SPLIT_EDGES = (0.0, 0.6, 0.8, 1.0)


class Windows:
    """Windows of up to `num_jobs` jobs of a log, given its ascending submission times.

    The jobs are split 60/20/20 in time order, and an episode starts anywhere in its split.
    With `first_job`, every episode plays that one window instead.
    """

    def __init__(self, submit_s: Array, num_jobs: int, first_job: int | None = None) -> None:
        self.num_jobs, self.is_exact = num_jobs, first_job is not None
        self._days = (submit_s - submit_s[0]) / DAY_S
        total = len(submit_s)
        if first_job is not None:
            self.ranges = dict.fromkeys(SPLITS, exact_window(total, first_job, num_jobs))
            return
        if total < 5:
            raise UserError(f"a log of {total} jobs is too short to split; give first_job=0")
        edges = [round(edge * total) for edge in _SPLIT_EDGES]
        self.ranges = {split: range(*edges[at : at + 2]) for at, split in enumerate(SPLITS)}

    def draw(self, episode: Episode) -> range:
        """The episode's jobs."""
        rows = self.ranges[episode.split]
        count = min(self.num_jobs, len(rows))
        first = rows.start + int(episode.generator("window").integers(len(rows) - count + 1))
        return range(first, first + count)

    def describe(self) -> list[str]:
        """Sentences that state the ranges."""
        evaluated = self.ranges["evaluate"]
        if self.is_exact:
            lines = [f"Training and evaluation both use {self._describe(evaluated)}."]
        else:
            spans = (f"{split} on {self._describe(rows)}" for split, rows in self.ranges.items())
            lines = [f"Split in time order: {'; '.join(spans)}."]
        if len(evaluated) < 20 * self.num_jobs:
            lines.append(
                "Evaluation episodes share jobs, so intervals hold for this part of the log only."
            )
        return lines

    def _describe(self, rows: range) -> str:
        first_day, last_day = self._days[[rows[0], rows[-1]]]
        return f"jobs {rows[0]:,} to {rows[-1]:,} (days {first_day:.1f} to {last_day:.1f})"


def exact_window(total: int, first_job: int, num_jobs: int) -> range:
    """`num_jobs` jobs from `first_job`, or as many as there are."""
    if first_job >= total:
        raise UserError(f"first_job is {first_job:,}, but there are only {total:,} jobs")
    return range(first_job, min(first_job + num_jobs, total))

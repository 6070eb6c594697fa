"""A run's TensorBoard events. Each baseline is a sub-run, so it shows as a flat line."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

FLUSH_INTERVAL_S = 5


def open_curves(folder: Path, steps: int) -> SummaryWriter:
    """A writer that also hides what an interrupted run logged after `steps`."""
    purge_step = steps + 1 if steps else None
    return SummaryWriter(str(folder), flush_secs=FLUSH_INTERVAL_S, purge_step=purge_step)


def add_values(writer: SummaryWriter, values: Mapping[str, float], steps: int) -> None:
    """One point on each curve."""
    for tag, value in values.items():
        if math.isfinite(value):
            writer.add_scalar(tag, value, steps)


def add_baseline(folder: Path, name: str, values: Mapping[str, float], steps: int) -> None:
    """Flat lines from step 0 to `steps`."""
    with SummaryWriter(str(folder / "baselines" / re.sub(r"[^\w+.-]", "_", name))) as writer:
        add_values(writer, values, 0)
        add_values(writer, values, steps)

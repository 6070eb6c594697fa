"""What a model draws and delivers at each batch size.

The simulated datacenter follows the measured tables. Controllers know only smooth fits to them.
"""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.core.options import Options
from rackgym.sim.io.inputs import read_toml

LADDER = (8, 16, 32, 64, 128, 256, 512)
NUM_RUNGS = len(LADDER)
LOWEST_LOG2, HIGHEST_LOG2 = 3.0, 9.0
_LADDER_LOG2 = np.log2(LADDER)
_HALFWAY_LOG2 = math.log2(1.5)

_PER_RUNG = Field(min_length=NUM_RUNGS, max_length=NUM_RUNGS)
Means = Annotated[tuple[Annotated[float, Field(gt=0, le=1e9)], ...], _PER_RUNG]
Deviations = Annotated[tuple[Annotated[float, Field(ge=0, le=1e9)], ...], _PER_RUNG]
Fit = tuple[float, float, float, float]
"""Height, midpoint, steepness and floor of a logistic curve over log2 of the batch size."""


class OperatingPoint(NamedTuple):
    """One replica at one batch size."""

    batch: int
    gpu_power_w: float
    gpu_power_sd_w: float
    latency_s: float
    latency_sd_s: float
    tokens_per_s: float
    fitted_power_w: float
    fitted_latency_s: float
    log10_tokens_per_watt: float
    """Of the tokens per second that one more watt buys, between -3 and 3."""


class Profile(Options):
    """A model's measurements, one for each rung of the ladder. Missing fits are made from them."""

    gpus_per_replica: int = Field(ge=1, le=1024)
    deadline_ms: float = Field(gt=0)
    """The most that the time between two tokens may be."""
    gpu_power_w: Means
    gpu_power_sd_w: Deviations = (0.0,) * NUM_RUNGS
    latency_ms: Means
    latency_sd_ms: Deviations = (0.0,) * NUM_RUNGS
    tokens_per_s: Means | None = None
    """Of one replica."""
    power_fit: Fit | None = None
    """Watts of one replica."""
    latency_fit: Fit | None = None
    """Seconds."""
    throughput_fit: Fit | None = None
    """Tokens per second of one replica."""

    @model_validator(mode="after")
    def _fits_are_usable(self) -> Self:
        if (self.tokens_per_s is None) == (self.throughput_fit is None):
            raise ValueError("give either tokens_per_s or throughput_fit")
        for name, fit in zip(("power", "latency", "throughput"), self.fits, strict=True):
            if not all(logistic(fit, log2_batch) > 0 for log2_batch in _LADDER_LOG2):
                raise ValueError(f"{name}_fit must be positive from batch 8 to 512")
        return self

    @property
    def fits(self) -> tuple[Fit, Fit, Fit]:
        """Of power, latency and throughput."""
        replica_w = tuple(self.gpus_per_replica * watts for watts in self.gpu_power_w)
        return (
            self.power_fit or _fitted(replica_w),
            self.latency_fit or _fitted(tuple(each / 1000 for each in self.latency_ms)),
            self.throughput_fit or _fitted(self.tokens_per_s),
        )

    def at(self, batch: int) -> OperatingPoint:
        """The measurements on a rung. Off the ladder they follow the shape of the fits."""
        power, latency, throughput = self.fits
        log2_batch = math.log2(batch)

        def measured(table: Sequence[float], fit: Fit) -> float:
            ratios = np.divide(table, [logistic(fit, rung) for rung in _LADDER_LOG2])
            return float(np.interp(log2_batch, _LADDER_LOG2, ratios) * logistic(fit, log2_batch))

        extra_w = max(logistic_slope(power, log2_batch), 1e-9)
        return OperatingPoint(
            batch,
            measured(self.gpu_power_w, power),
            measured(self.gpu_power_sd_w, power),
            measured(self.latency_ms, latency) / 1000,
            measured(self.latency_sd_ms, latency) / 1000,
            logistic(throughput, log2_batch),
            logistic(power, log2_batch),
            logistic(latency, log2_batch),
            math.log10(np.clip(logistic_slope(throughput, log2_batch) / extra_w, 1e-3, 1e3)),
        )


@cache
def measured_profiles() -> dict[str, Profile]:
    """The five models that ship with rackgym, by name."""
    tables = read_toml(Path(__file__).with_name("profiles.toml"))
    return {name: Profile.parse(table) for name, table in tables.items()}


@subkernel
def logistic(fit: Fit | Array, log2_batch: float) -> float:
    """A fit's value."""
    return float(fit[3] + fit[0] * _risen(fit, log2_batch))


@subkernel
def logistic_slope(fit: Fit | Array, log2_batch: float) -> float:
    """What a fit gains for each doubling of the batch size."""
    risen = _risen(fit, log2_batch)
    return float(fit[0] * fit[2] * risen * (1 - risen))


@subkernel
def nearest_rung(log2_batch: float) -> int:
    """The rung nearest in batch size, not in its logarithm; the lower one on a tie."""
    return min(max(math.ceil(log2_batch - LOWEST_LOG2 - _HALFWAY_LOG2 - 1e-12), 0), NUM_RUNGS - 1)


@subkernel
def _risen(fit: Fit | Array, log2_batch: float) -> float:
    return 1 / (1 + math.exp(min(fit[2] * (fit[1] - log2_batch), 700.0)))


@cache
def _fitted(values: tuple[float, ...]) -> Fit:
    """The rising logistic curve with the least relative error."""
    from scipy.optimize import least_squares

    scale = max(values)

    def errors(fit: Array) -> Array:
        return np.asarray(scale * np.array([logistic(fit, x) for x in _LADDER_LOG2]) / values - 1)

    bounds = ((0, 0, 0.1, -10), (100, 16, 5, 1))
    height, midpoint, steepness, floor = least_squares(errors, (1, 6, 1, 0), bounds=bounds).x
    return scale * height, midpoint, steepness, scale * floor

"""OpenG2G's hour-long curves of solar output and load, as shares of a peak. They repeat hourly."""

import numpy as np

from rackgym.sim.core.arrays import Array
from rackgym.sim.core.durations import HOUR_S

NUM_PV_SHAPES, NUM_LOAD_SHAPES = 3, 5
_FLICKER = (  # amplitude, period in seconds, phase for each unit of offset
    (0.06, 173, 1),
    (0.05, 97.3, 2.3),
    (0.04, 251.7, 0.7),
    (0.03, 41.9, 4.1),
    (0.02, 317.3, 1.9),
)


def pv_shape(number: int, times_s: Array) -> Array:
    """Sunshine, dimmed by two clouds, with flicker."""
    t = times_s % HOUR_S
    sunshine, clouds, offset = (
        (0.85 - 0.3 * t / HOUR_S, 0.55 * _bump(t, 600, 120) + 0.4 * _bump(t, 2100, 180), 0.3),
        (
            0.55 + 0.4 * _bump(t, 1200, 900),
            0.6 * _bump(t, 1680, 240) + 0.25 * _bump(t, 2400, 150),
            2.1,
        ),
        (
            0.3 + 0.65 * np.minimum(1, t / 900),
            0.7 * _bump(t, 2700, 300) + 0.3 * _bump(t, 1200, 100),
            9.4,
        ),
    )[number]
    flicker = sum(a * np.sin(2 * np.pi * t / period + k * offset) for a, period, k in _FLICKER)
    return np.asarray(sunshine * (1 - clouds) * (1 + flicker))


def load_shape(number: int, times_s: Array) -> Array:
    """A few slow swells, with a ripple."""
    t = times_s % HOUR_S
    level, swells = (
        (0.15, ((0.85, 2280, 1400), (0.2, 2280, 180))),
        (0.1, ((0.5, 1500, 600), (0.8, 2880, 500))),
        (0.8, ((-0.55, 1800, 1200), (0.7, 2520, 400))),
        (0.1, ((0.9, 3120, 800),)),
        (0.1, ((0.6, 1080, 300), (0.75, 2100, 350), (0.9, 3300, 300))),
    )[number]
    swell = sum(height * _bump(t, middle, half_width) for height, middle, half_width in swells)
    ripple = 0.06 * np.sin(2 * np.pi * t / (130 + 37 * number) + 1.4 * number)
    return np.asarray((level + swell) * (1 + ripple))


def _bump(times_s: Array, middle_s: float, half_width_s: float) -> Array:
    return np.asarray(np.maximum(1 - ((times_s - middle_s) / half_width_s) ** 2, 0) ** 2)

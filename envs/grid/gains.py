"""What each batch size would earn, in the reward's units, which mean the same for any fleet."""

import sys
from typing import NamedTuple

import numpy as np

from rackgym.envs.task import FEATURE_LIMIT
from rackgym.sim.core.arrays import Array, Record
from rackgym.sim.core.kernel import subkernel
from rackgym.sim.grid.state import Shared, Site
from rackgym.sim.physics.profiles import NUM_RUNGS
from rackgym.sim.simd import Floats, all_less, gather, if_less, lesser, root

_BENEFIT_OF_DOUBT_S, _SMALL_GAIN = 20.0, 0.002
_LEAST_FLOAT = sys.float_info.min


class Reward(NamedTuple):
    """What a second pays. The weights are the options of the same names."""

    full_tokens_per_s: float
    token_weight: float
    violation_weight: float
    slo_weight: float


@subkernel
def service_gains(
    reward: Reward, service: Record, points: Array, tokens_per_s: Floats, lateness: Array
) -> tuple[Floats, Floats]:
    """Each rung's change in pay for tokens and deadlines, and its share of late seconds."""
    now, replicas = service["point"], service["replicas"]
    late = _late_share(gather(lateness["late_s"]), gather(lateness["served_s"]))
    late_now = _late_share(lateness[now]["late_s"], lateness[now]["served_s"])
    pay_now = _pay(reward, replicas * points[now]["tokens_per_s"], late_now)
    return _pay(reward, replicas * tokens_per_s, late) - pay_now, late


@subkernel
def prices_per_w(shared: Shared, site: Site, gains: Array) -> tuple[float, float]:
    """The least at which a model would give up power, and the most that one would pay for it."""
    least, most = np.inf, 0.0
    for index, service in enumerate(site.services):
        points, now = shared.points[index], service["point"]
        if now >= NUM_RUNGS:
            continue
        for rung in (max(now - 1, 0), min(now + 1, NUM_RUNGS - 1)):
            each_w = points[rung]["fitted_power_w"] - points[now]["fitted_power_w"]
            watts = service["replicas"] * each_w
            if watts < 0:
                least = min(least, gains[index, rung] / watts)
            elif watts > 0:
                most = max(most, gains[index, rung] / watts)
    return max(least, 0.0) if least < np.inf else 0.0, most


@subkernel
def compressed(gains: Floats) -> Floats:
    """Much as a logarithm would, for which there is no vector instruction."""
    size = lesser(root(root(1 + abs(gains) * (1 / _SMALL_GAIN))) - 1, FEATURE_LIMIT)
    return if_less(gains, 0.0, 0.0 - size, size)


@subkernel
def compressed_net(gains: Floats, costs: Floats, compressed_gains: Floats) -> Floats:
    """Roots are slow, and most often there is no cost."""
    return compressed_gains if all_less(abs(costs), _LEAST_FLOAT) else compressed(gains - costs)


@subkernel
def _late_share(late_s: Floats, served_s: Floats) -> Floats:
    return late_s / (served_s + _BENEFIT_OF_DOUBT_S)


@subkernel
def _pay(reward: Reward, tokens_per_s: Floats, late_share: Floats) -> Floats:
    return (
        reward.token_weight / reward.full_tokens_per_s * tokens_per_s
        - reward.slo_weight * late_share
    )

"""The shipped cluster policies against their starts, on the first evaluation episodes."""

from functools import cache

import pytest

import rackgym
from rackgym.agents.contender import pretrained_files

FILL = "cluster-fill-v0"


@cache
def evaluation(env_id):
    """cluster-v0's gains need hundreds of episodes. A few show that nothing has broken."""
    starts = ["fgd"] if env_id == FILL else ["best-fit", "best-fit+reschedule"]
    episodes = 40 if env_id == FILL else 10
    return rackgym.evaluate(env_id, [*pretrained_files(env_id), *starts], episodes=episodes)


@pytest.mark.parametrize("name", pretrained_files(FILL))
def test_a_fill_policy_beats_fgd(name):
    assert evaluation(FILL).compare(name, "fgd").verdict == "better"


@pytest.mark.parametrize("name", pretrained_files("cluster-v0"))
@pytest.mark.slow
def test_a_cluster_policy_waits_about_as_long_as_best_fit_or_less(name):
    best_fit = "best-fit" + "".join(name.partition("+")[1:])
    assert evaluation("cluster-v0").compare(name, best_fit).ratio.mean < 1.15

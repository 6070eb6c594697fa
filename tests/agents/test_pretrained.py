"""The shipped cluster policies against their teachers, on the first evaluation episodes."""

from functools import cache

import pytest

import rackgym
from rackgym.agents.contender import pretrained_files, resolve

EPISODES = 40
TIES = {("cluster-v0", "ppo"), ("cluster-v0", "drr+reschedule")}
"""The docs say that these only tie. Fewer episodes do to show that they have not broken."""
TIE_EPISODES = 12


def teacher_of(env_id, name):
    """With the policy's add-on, whose gain is not the policy's."""
    _, plus, add_on = name.partition("+")
    return resolve(env_id, name).metadata.teacher + plus + add_on


@cache
def evaluation(env_id, is_tie):
    names = [name for name in pretrained_files(env_id) if ((env_id, name) in TIES) == is_tie]
    teachers = sorted({teacher_of(env_id, name) for name in names})
    return rackgym.evaluate(env_id, names + teachers, episodes=TIE_EPISODES if is_tie else EPISODES)


@pytest.mark.parametrize(
    ("env_id", "name"),
    [(env, name) for env in ("cluster-v0", "cluster-fill-v0") for name in pretrained_files(env)],
)
def test_policy_beats_its_teacher_or_ties_where_the_docs_say_so(env_id, name):
    is_tie = (env_id, name) in TIES
    comparison = evaluation(env_id, is_tie).compare(name, teacher_of(env_id, name))
    assert comparison.verdict != "worse" if is_tie else comparison.verdict == "better", comparison

"""From weights to a policy, whether they are our scorer's or those of a user's network."""

from rackgym.agents.learned.own_scorer import OwnScorer
from rackgym.agents.learned.scorer import Scorer
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.policy import Policy
from rackgym.envs.task import Task


def policy_of(task: Task, scorer: Scorer, teacher: Policy | None) -> Policy:
    """Only a user's network needs torch, which is slow to load."""
    if not isinstance(scorer, OwnScorer) or scorer.is_prior_alone:
        return LearnedPolicy(task, scorer, teacher)
    from rackgym.agents.learned.own_network import NetworkPolicy

    return NetworkPolicy(task, scorer, teacher)

"""A run goes on after its env has gained features."""

import numpy as np
import pytest

from rackgym.agents.learned.policy_file import load_arrays
from rackgym.agents.learned.widening import widened_state
from rackgym.training.config import plan_run
from rackgym.training.session import CHECKPOINT_FILE, Session

SIZES = {"es": {"pairs": 2}, "ppo": {"num_envs": 2, "rollout_steps": 16}}


@pytest.mark.parametrize("agent", SIZES)
def test_new_features_get_zeros_and_the_rest_keeps_its_place(agent, tmp_path):
    options = SIZES[agent] | {"steps": 32, "validations": 1, "validation_episodes": 1}
    session = Session(plan_run("grid-v0", agent, 0, {"duration_s": 20}, options))
    session.begin(tmp_path)
    state, then = load_arrays(tmp_path / CHECKPOINT_FILE)[0], session.metadata
    now = then.replace(
        candidate_features=["new", *then.candidate_features],
        context_features=["newer", "newest", *then.context_features],
    )
    found = widened_state(state, then, now)
    if agent == "es":
        hidden, embed = then.hidden_size, np.prod(then.shapes["embed"])
        linear = len(state["weights"]) - len(then.candidate_features)
        places = [0] * hidden + [embed] * 2 * hidden + [linear]
        expected = {name: np.insert(state[name], places, 0, -1) for name in ("weights", "moments")}
    else:
        added = {len(then.candidate_features): [0], len(then.context_features): [0, 0]}
        added[state["critic.head.0.weight"].shape[1]] = [0, 0]
        expected = {
            name: np.insert(array, added[size], name.endswith("spread"), axis)
            for name, array in state.items()
            for axis, size in enumerate(array.shape)
            if size in added
        }
        assert len(expected) == 5 * 3 + 5  # Five arrays that learn, with their moments.
    assert found.keys() == state.keys()
    for name, array in (state | expected).items():
        np.testing.assert_allclose(found[name], array, 1e-6, 1e-30, err_msg=name)

"""Every block of Python in the manual runs, and every policy that one defines plays an episode.

The blocks of a page run in order and share their names, in an empty folder.
"""

import inspect
import re
from contextlib import ExitStack
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from sb3_contrib import MaskablePPO

import rackgym
from rackgym.agents.learned.options import AGENT_OPTIONS
from rackgym.agents.recipe import recipe_for
from rackgym.commands.flags import pick
from rackgym.envs.registry import REGISTRY, options_type
from rackgym.evaluation import report
from rackgym.evaluation.compare import evaluate
from rackgym.evaluation.grid import report as grid_report
from tests.docs.pages import blocks, pages_with
from tests.support import ROOT, quick_options
from tests.web.rig import serving

pytestmark = pytest.mark.filterwarnings("ignore:.*is set to None")  # Minari's optional fields.

SERVER = "localhost:8080"
SHORT_EPISODES = {"num_jobs": 20, "max_holds": 1, "duration_s": 60, "tick_s": 1800}
BRIEF_TRAINING = {"steps": 16, "validations": 1, "validation_episodes": 2}
SMALL_UPDATES = {"pairs": 1, "num_envs": 2, "rollout_steps": 8}
ENV_ID = re.compile("|".join(REGISTRY))


@pytest.fixture(autouse=True)
def cheap(tmp_path, monkeypatch):
    """Caps the steps of all training and the episodes of all evaluations, and draws no report."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setenv("no_proxy", "*")
    train, learn = rackgym.train, MaskablePPO.learn

    def train_briefly(env, agent=None, out=None, **options):
        small = pick(SMALL_UPDATES, AGENT_OPTIONS[agent or recipe_for(env).agent])
        short = pick(SHORT_EPISODES, options_type(env))
        return train(env, agent, out, **options | BRIEF_TRAINING | small | short)

    def evaluate_briefly(env, policies=None, **options):
        short = pick(SHORT_EPISODES, options_type(env))
        return evaluate(env, policies, **options | short | {"episodes": 2})

    def learn_briefly(model, total_timesteps, *rest, **options):
        model.n_epochs = 1
        return learn(model, min(total_timesteps, BRIEF_TRAINING["steps"]), *rest, **options)

    monkeypatch.setattr(rackgym, "train", train_briefly)
    monkeypatch.setattr(rackgym, "evaluate", evaluate_briefly)
    monkeypatch.setattr(MaskablePPO, "learn", learn_briefly)
    monkeypatch.setattr("rackgym.agents.learned.learner._SAMPLE_STEPS", 8)
    for module in (report, grid_report):
        monkeypatch.setattr(module, "figure_bytes", lambda figure, kind: b"")
    for name in ("comparison_figures", "episode_figures"):
        monkeypatch.setattr(report, name, lambda *arguments: {})
    for name in ("against_option", "job_time_figure"):
        monkeypatch.setattr(grid_report, name, lambda *arguments: None)


def is_policy(value):
    """Whether it has one of the forms of docs/own-policy.md."""
    if inspect.isfunction(value):
        return list(inspect.signature(value).parameters)[:1] == ["observation"]
    forms = ("decide", "plan", "act_on_batch")
    return inspect.isclass(value) and any(hasattr(value, form) for form in forms)


def play_new_policies(page, block, names, earlier):
    """In the page's own env, or else in the one that the page named last."""
    for name, value in names.items():
        is_new = value is not earlier.get(name) and getattr(value, "__module__", "") == "manual"
        if is_new and is_policy(value):
            env_id = (ENV_ID.findall(page) or ENV_ID.findall(block.text_before + block.code))[-1]
            result = evaluate(env_id, [value], episodes=1, **quick_options(env_id))
            assert not result.rows[0].values("illegal_actions").any(), name


def run(page):
    """Returns the names that the page defines."""
    names = {"__name__": "manual"}
    with ExitStack() as stack:
        for block in blocks(page, "python"):
            code, earlier = block.code, dict(names)
            if SERVER in code:
                port = stack.enter_context(serving(Path.cwd())).port
                code = code.replace(SERVER, f"127.0.0.1:{port}")
            exec(compile("\n" * (block.line - 1) + code, ROOT / page, "exec"), names)
            play_new_policies(page, block, names, earlier)
    return names


def check_recordings(names):
    """The Minari dataset replays in its own env, and the video has a frame for each drawing."""
    dataset = names["minari"].load_dataset("pipeline/greedy-v0")
    env, episode = dataset.recover_environment(), dataset[2]
    env.reset(seed=2)
    observations, rewards, terminations, *_ = zip(*map(env.step, episode.actions), strict=True)
    assert (dataset.total_episodes, terminations[-1]) == (3, True)
    np.testing.assert_array_equal(episode.rewards, rewards)
    for name, stored in episode.observations.items():
        np.testing.assert_array_equal(stored[1:], [each[name] for each in observations])
    frames = names["frames"]
    with Image.open("episode.gif") as video:
        assert (video.n_frames, video.size) == (len(frames), frames[0].size)
    assert len(frames) > 2


@pytest.mark.parametrize("page", pages_with("python"))
def test_the_code_of_a_page_runs(page, capsys):
    registered = set(REGISTRY)
    try:
        names = run(page)
    finally:
        for env_id in REGISTRY.keys() - registered:
            del REGISTRY[env_id], gym.registry[env_id]
    if page == "docs/own-observations.md":
        printed = capsys.readouterr().out
        for expected in ("(128, 14) ['job', 'gpus',", "smallest_first", "The cost of IT"):
            assert expected in printed
        check_recordings(names)

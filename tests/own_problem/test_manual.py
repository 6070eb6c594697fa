"""The code in docs/own-observations.md runs."""

import re

import numpy as np
import pytest
from PIL import Image

from tests.support import ROOT

MANUAL = (ROOT / "docs" / "own-observations.md").read_text()


@pytest.fixture
def run_under(tmp_path, monkeypatch):
    """Runs the first block of code after a heading, and returns its variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def run(heading):
        code = re.search(rf"# {heading}\n.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]
        exec(code, variables := {})
        return variables

    return run


@pytest.mark.parametrize(
    ("heading", "printed"),
    [
        ("Raw observations", "(128, 14) ['job', 'gpus',"),
        ("Beside the baselines", "smallest_first"),
        ("Your own reward", "The cost of IT"),
    ],
)
def test_an_example_runs(heading, printed, run_under, capsys):
    run_under(heading)
    assert printed in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_the_minari_dataset_replays_in_its_own_env(run_under):
    dataset = run_under("Recording a Minari dataset")["minari"].load_dataset("pipeline/greedy-v0")
    env, episode = dataset.recover_environment(), dataset[2]
    env.reset(seed=2)
    observations, rewards, terminations, *_ = zip(*map(env.step, episode.actions), strict=True)
    assert (dataset.total_episodes, terminations[-1]) == (3, True)
    np.testing.assert_array_equal(episode.rewards, rewards)
    for name, stored in episode.observations.items():
        np.testing.assert_array_equal(stored[1:], [each[name] for each in observations])


def test_the_video_has_a_frame_for_each_drawing(run_under):
    frames = run_under("Recording a video")["frames"]
    with Image.open("episode.gif") as video:
        assert (video.n_frames, video.size) == (len(frames), frames[0].size)
    assert len(frames) > 2

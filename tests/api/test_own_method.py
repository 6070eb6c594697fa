import json
import runpy
import shutil
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from torch import nn

import rackgym
from rackgym import UserError
from rackgym.agents.learned.own_network import NetworkObserver
from rackgym.agents.learned.own_scorer import NetworkMetadata
from rackgym.agents.learned.policy_file import POLICY_FILE, load_arrays, load_policy
from rackgym.agents.learned.widening import widened_state
from rackgym.agents.own_code import OwnCode
from rackgym.envs.registry import REGISTRY
from rackgym.envs.setup import EnvSetup, make_task
from rackgym.evaluation import compare, report
from rackgym.evaluation.grid import report as grid_report
from rackgym.training import session
from rackgym.training.config import plan_run
from tests.support import ROOT, as_flags, quick_options

FILL = "cluster-fill-v0"
EXAMPLE = ROOT / "examples" / "own_method.py"
TINY = {"num_node": 3, "validations": 1, "validation_episodes": 8}
BRIEF = TINY | {"steps": 1536, "num_envs": 16, "rollout_steps": 8, "batch_size": 64, "gamma": 0}
CODE = """
import pathlib, torch
pathlib.Path("ran").touch()

class Rows(torch.nn.Module):
    def __init__(self, space, width=4):
        super().__init__()
        self.key = "candidates" if "candidates" in space.spaces else "actions"
        first = torch.nn.Linear(space[self.key].shape[-1], width)
        self.rate = torch.nn.Sequential(first, torch.nn.Dropout(0.5), torch.nn.Linear(width, 1))

    def forward(self, observation):
        return self.rate(observation[self.key].asinh())[..., 0]

def untidy(events):
    return events.fragmented_gpus_added
"""


@pytest.fixture(autouse=True)
def code(tmp_path, monkeypatch):
    """mine.py's names, in an empty folder. Loading the file leaves the file `ran`."""
    monkeypatch.chdir(tmp_path)
    for module in (report, grid_report):  # Drawing takes most of the time.
        monkeypatch.setattr(module, "figure_bytes", lambda figure, kind: b"")
    for name in ("comparison_figures", "episode_figures"):
        monkeypatch.setattr(report, name, lambda *arguments: {})
    monkeypatch.setattr("rackgym.agents.learned.learner._SAMPLE_STEPS", 8)
    Path("mine.py").write_text(CODE)
    exec(CODE, names := {"__name__": "notebook"})
    Path("ran").unlink()
    return names


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("ppo", BRIEF | {"teacher": "none", "lr_actor": 0.03}),
        ("es", TINY | {"teacher": "none", "steps": 1500, "pairs": 4, "lr": 0.2}),
        (
            "drr",
            BRIEF | {"network": f"{EXAMPLE}:Transformer", "imitate": "best-fit", "lr_actor": 0.01},
        ),
        ("ppo", BRIEF | {"teacher": "none", "lr_actor": 0.03, "vary": {"mix_seed": [1, 2]}}),
    ],
)
def test_a_reward_for_holding_jobs_is_learned_validated_and_kept(agent, options):
    """The env's own reward never pays for it, and neither does its ranking metric."""

    def holding(events):
        return 1000 * (1 - events.num_started)

    jobs = {"num_node": 16, "num_jobs": 20, "max_holds": 1, "load": 0.3}
    run = rackgym.train("cluster-v0", agent, reward=holding, **options | jobs)
    assert load_policy(run / POLICY_FILE)[1].reward == "holding"
    returns = []
    for policy in (run, "best-fit"):
        env = gym.make("cluster-v0", reward=holding, **jobs)
        act, observation, ended = rackgym.make_policy(policy, env), env.reset(seed=0)[0], False
        while not ended:
            observation, _, _, ended, info = env.step(act(observation))
        returns.append(info["return"])
    assert returns[0] - returns[1] >= 1000 * 15  # Of the 20 jobs.


@pytest.mark.parametrize("env_id", list(REGISTRY))
@pytest.mark.parametrize("obs_mode", ["dict", "raw"])
def test_the_update_meets_the_policy_that_explored(env_id, obs_mode):
    options = {"network": "mine.py:Rows", "obs_mode": obs_mode, "num_envs": 2, "rollout_steps": 3}
    config = plan_run(env_id, "ppo", 0, quick_options(env_id), options)
    learner = session.Session(config, code=OwnCode(network=["mine.py:Rows"])).learner
    learner.explorers[0].begin(0)
    rollout = learner.explorers[0].roll_out(learner.policy)
    learner.policy.set_training_mode(True)
    for batch in rollout.get(4):
        log_p = learner.policy.evaluate_actions(batch.observations, batch.actions)[1]
        assert torch.allclose(log_p, batch.old_log_prob, atol=1e-4)


@pytest.mark.parametrize("obs_mode", ["dict", "raw"])
def test_a_stored_network_plays_as_its_module_does_on_another_size(obs_mode, code):
    run = rackgym.train(
        FILL, "ppo", network=code["Rows"], obs_mode=obs_mode, **BRIEF | {"steps": 128}
    )
    scorer, metadata = load_policy(run / POLICY_FILE)
    assert (metadata.teacher, metadata.network.name) == (None, "Rows")
    module = code["Rows"](gym.make(FILL, num_node=7, obs_mode=obs_mode).observation_space).eval()
    weights = scorer.learned or scorer.initial
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})

    def by_hand(observation):
        logits = module({name: torch.tensor(part) for name, part in observation.items()})
        return np.where(observation["action_mask"], logits.detach(), -np.inf).argmax()

    by_hand.obs_mode = obs_mode
    sent = cloudpickle.loads(cloudpickle.dumps(rackgym.load_run(run)))
    rows = {"run": run, "sent": sent, "hand": by_hand}
    result = rackgym.evaluate(FILL, rows, num_node=7, episodes=2)
    assert len({row.values("return").tobytes() for row in result.rows}) == 1


def test_with_a_teacher_an_untrained_network_is_that_teacher(code):
    class Taught(code["Rows"]):
        def forward(self, observation):
            assert (observation["teacher_choice"].sum(-1) == 1).all()
            return 100 * super().forward(observation)

    run = rackgym.train(FILL, "ppo", network=Taught, teacher="fgd", **BRIEF | {"steps": 128})
    result = rackgym.evaluate(FILL, {"mine": run, "fgd": "fgd"}, num_node=5, episodes=3)
    assert result.row("mine").flags == ["teacher, unchanged"]
    assert result.compare("mine", "fgd").verdict == "same"


def test_code_runs_only_when_it_is_named(rackgym_command, monkeypatch):
    named = ["--network", "mine.py:Rows(width=2)", "--reward", "mine.py:untidy"]
    flags = ["--env", FILL, *as_flags(BRIEF | {"steps": 256, "validations": 2}), "--out", "run"]
    save = session.Session.save_checkpoint

    def save_and_stop(self, folder):
        save(self, folder)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(session.Session, "save_checkpoint", save_and_stop)
        assert rackgym_command("train", *flags, *named)[0] == 130
    Path("ran").unlink()
    evaluate = ["evaluate", "--env", FILL, "--num-node", 4, "--episodes", 2, "--policy"]
    assert "--network mine.py:Rows" in rackgym_command("train", "--resume", "run")[2]
    assert "'run(network=mine.py:Rows)'" in rackgym_command(*evaluate, "run")[2]
    assert not Path("ran").exists()

    shutil.move("mine.py", "moved.py")
    named = ["--network", "moved.py:Rows", "--reward", "moved.py:untidy"]
    status, _, errors = rackgym_command("train", "--resume", "run", *named)
    assert status == 0 and "Resuming at step 128" in errors and "Step 256" in errors
    output = rackgym_command(*evaluate, "mine=ru*(network=moved.py:Rows)")[1]
    assert "the network Rows(width=2)" in output and "the reward untidy" in output


def test_a_sweep_compares_networks_and_resumes(rackgym_command):
    flags = ["--env", FILL, *as_flags(BRIEF | {"steps": 128}), "--seeds", 2, "--episodes", 2]
    grid = ["--grid", "network=mine.py:Rows(width=1),mine.py:Rows(width=2)"]
    assert rackgym_command("sweep", *flags, *grid, "--out", "sweep")[0] == 0
    files = sorted(Path("sweep").glob(f"*/{POLICY_FILE}"))
    assert [len(load_policy(f)[0].initial["rate.0.bias"]) for f in files] == [1, 1, 2, 2]
    checkpoint = files[-1].with_name("checkpoint.safetensors")
    weights = load_arrays(checkpoint)[0]
    shutil.rmtree(files[-1].parent)
    assert "--network mine.py:Rows" in rackgym_command("sweep", "--resume", "sweep")[2]
    assert rackgym_command("sweep", "--resume", "sweep", "--network", "mine.py:Rows")[0] == 0
    np.testing.assert_equal(load_arrays(checkpoint)[0], weights)


class Flat(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.rate = nn.Linear(space["context"].shape[0], space["action_mask"].shape[0])

    def forward(self, observation):
        return self.rate(observation["context"])


def test_a_network_of_one_size_trains_and_is_refused_on_another():
    run = rackgym.train(FILL, "ppo", network=Flat, **BRIEF | {"steps": 128})
    with pytest.raises(UserError, match="depend on the env's size"):
        rackgym.evaluate(FILL, run, num_node=4)
    setup, episodes = EnvSetup.load(FILL, {"num_node": 3}), [rackgym.Episode("train", 0, 0)] * 30
    batches = (compare._jobs(setup, [rackgym.load_run(run)], episodes, 50, n) for n in (1, 4))
    assert [[len(batch) for _, batch in jobs] for jobs in batches] == [[25, 5]] * 2


def answering(answer):
    return type("Odd", (Flat,), {"forward": lambda self, seen: answer(Flat.forward(self, seen))})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"network": answering(lambda logits: logits[:, 1:])}, r"shape \(1, 3\), not \(1, 2\)"),
        ({"network": answering(lambda logits: logits / 0)}, "not finite"),
        ({"network": answering(lambda logits: 1 / 0)}, "Odd: ZeroDivisionError.*test_own_method"),
        ({"network": lambda space: 3}, "must be a torch.nn.Module"),
        ({"network": "Rows"}, "named as file.py:Name"),
        ({"network": Flat, "agent": "es"}, "use ppo or drr"),
        ({"network": Flat, "hidden_size": 8}, "no effect"),
        ({"obs_mode": "raw"}, "need a network"),
        ({"reward": 3}, "no class, function"),
        ({"reward": lambda events: None}, "reward returned None"),
        ({"reward": lambda events: events.wiat_s}, "reward .*unknown event 'wiat_s'"),
        ({"stepz": 3}, "did you mean 'steps'"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_folder(options, cause):
    with pytest.raises(UserError, match=cause):
        rackgym.train(FILL, num_node=3, **options)
    assert not Path("runs").exists()


def test_a_network_gets_the_columns_that_it_was_trained_on():
    task = make_task(FILL, {"num_node": 3})
    task.reset(0, rackgym.Episode("train", 0, 0))
    names, observation = list(task.candidate_features), task.observe(task.all_slots)
    about = NetworkMetadata(
        name="", obs_mode="dict", obs_rows=None, columns={"candidates": [names[2], names[0]]}
    )
    observer = NetworkObserver(task, about, has_teacher=False)
    shown = observer.show(task.all_slots, observation, None)["candidates"]
    assert np.array_equal(shown, observation["candidates"][..., [2, 0]])
    assert observer.space["candidates"].shape == (3, 2)
    with pytest.raises(UserError, match="lacks: gone"):
        NetworkObserver(task, about.replace(columns={"context": ["gone"]}), has_teacher=False)


def test_train_takes_a_config_file_and_resumes():
    Path("run.toml").write_text('env = "cluster-fill-v0"\nagent = "es"\nsigma = 0.5\nlr = 0.25\n')
    options = TINY | {"config": "run.toml", "sigma": 0.125, "steps": 1, "train_with": {}}
    run = rackgym.train(**options)
    stored = json.loads((run / "config.json").read_text())["agent_options"]
    assert (stored["sigma"], stored["lr"]) == (0.125, 0.25)
    assert rackgym.train(resume=run, **options) == run
    with pytest.raises(UserError, match="cannot take sigma"):
        rackgym.train(resume=run, sigma=0.3)


def test_the_example_is_short_and_writes_a_table_and_a_load_figure(monkeypatch):
    def on_few_nodes(*arguments, **options):
        return compare.evaluate(*arguments, **options | {"num_node": 2})

    monkeypatch.setitem(vars(rackgym), "evaluate", on_few_nodes)
    assert len(EXAMPLE.read_text().splitlines()) < 60
    runpy.run_path(str(EXAMPLE))["main"](episodes=2, steps=1, num_envs=2, **TINY)
    (folder,) = Path("results").iterdir()
    assert "transformer: 3 runs" in (folder / "table.tex").read_text()
    assert (folder / "figures" / "cluster-fill-v0-allocation_pct.pdf").exists()


def test_a_checkpoint_of_a_network_is_widened_for_a_new_feature():
    options = {"network": "mine.py:Rows", "steps": 1, "num_envs": 2, "rollout_steps": 2}
    config = plan_run(FILL, "ppo", 0, {"num_node": 3}, options)
    run = session.Session(config, code=OwnCode(network=["mine.py:Rows"]))
    run.learner.learn(lambda values: None)
    state, then = run.learner.state(), run.metadata
    now = then.replace(candidate_features=["new", *then.candidate_features])
    widened = widened_state(state, then, now)
    grown = {name for name in state if widened[name].shape != state[name].shape}
    # The network has four parameters, so the critic's first is number 4.
    moments = {"adam.4.exp_avg", "adam.4.exp_avg_sq", "critic.row.weight"}
    assert grown == moments | {"actor.prior", "actor.center", "actor.spread"}

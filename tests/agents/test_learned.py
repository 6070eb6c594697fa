import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.buffers import RolloutBuffer

import rackgym
from rackgym import UserError
from rackgym.agents.contender import pretrained_files, resolve
from rackgym.agents.learned.network import Actor
from rackgym.agents.learned.policy_file import (
    load_policy,
    load_trained_jobs,
    save_arrays,
    save_policy,
)
from rackgym.agents.learned.rollout import lambda_errors
from rackgym.agents.learned.scorer import FIXED, Chooser, Scorer, array_shapes
from rackgym.agents.learned.scorer_policy import LearnedPolicy
from rackgym.agents.own_code import OwnCode
from rackgym.agents.recipe import recipe_for
from rackgym.envs.registry import REGISTRY
from rackgym.evaluation.episodes import play
from rackgym.training.config import plan_run
from rackgym.training.session import Session, train
from tests.support import quick_options

TINY = {"steps": 512, "num_envs": 4, "rollout_steps": 32, "validation_episodes": 2}


def session(env_id, agent, **agent_options):
    code = OwnCode(imitate=[agent_options.get("imitate")])
    return Session(plan_run(env_id, agent, 0, quick_options(env_id), agent_options), code=code)


@pytest.mark.parametrize("choices", [(9,), (3, 9)])
@pytest.mark.parametrize(("mix", "attention"), [(0, False), (16, False), (32, True)])
def test_kernel_scorer_chooses_as_torch_does(choices, mix, attention):
    draw, count = np.random.default_rng(0), 200
    shapes = array_shapes(6, 4, 32, mix, attention)
    arrays = {name: draw.normal(0, 0.5, shape) for name, shape in shapes.items()}
    arrays |= {name: 0.5 + abs(arrays[name]) for name in FIXED if "spread" in name}
    scorer = Scorer({}, 2.0).with_arrays(**arrays)
    mask = (draw.random((count, *choices)) < 0.6).astype(np.int8)
    mask[..., 4] = 1
    observation = {
        "candidates": draw.normal(size=(*mask.shape, 5)).astype(np.float32),
        "context": draw.normal(size=(count, 4)).astype(np.float32),
        "action_mask": mask,
    }
    advice = (draw.random(mask.shape) * mask).argmax(-1)
    chosen = Chooser(scorer, 9).choose(observation, np.zeros(count, int), advice)
    logits = Chooser(scorer, 9).logits(observation, advice)

    is_advised = np.eye(9, dtype=np.float32)[advice][..., None]
    observation["candidates"] = np.concatenate([observation["candidates"], is_advised], axis=-1)
    actor = Actor(scorer)
    inputs = actor.read({name: torch.tensor(part) for name, part in observation.items()})
    log_p = inputs.in_mask_shape(actor(inputs)).detach()
    np.testing.assert_equal(chosen, log_p.argmax(-1).numpy())
    expected = torch.tensor(logits).masked_fill(torch.tensor(mask == 0), -1e8).log_softmax(-1)
    np.testing.assert_allclose(log_p[mask == 1], expected[mask == 1], atol=1e-3)

    given = observation["candidates"][mask == 1]
    np.testing.assert_allclose(actor.feature(inputs, 2), given[:, 2], atol=1e-5)

    steps = torch.tensor(draw.permutation(count)[:50])
    some, source = inputs.take(steps)
    np.testing.assert_allclose(some.in_mask_shape(actor(some)).detach(), log_p[steps], atol=1e-4)
    np.testing.assert_equal(inputs.step[source].numpy(), steps[some.step].numpy())


def test_ties_go_to_the_lowest_legal_index():
    scorer = Scorer.untrained(array_shapes(2, 1, 16, 0, False), 1.0, np.random.default_rng(0))
    observation = {
        "candidates": np.ones((1, 4, 2), np.float32),
        "context": np.ones((1, 1), np.float32),
        "action_mask": np.array([[0, 1, 1, 1]], np.int8),
    }
    assert Chooser(scorer, 4).choose(observation, np.zeros(1, int), [-1]) == [1]


@pytest.mark.parametrize("env_id", ["cluster-v0", "cluster-fill-v0"])
@pytest.mark.parametrize("agent", ["es", "drr"])
@pytest.mark.parametrize("given", [{}, {"teacher": "hops"}])
def test_untrained_policy_is_its_teacher(env_id, agent, given):
    run = session(env_id, agent, validation_episodes=20, **given)
    task, episodes = run.setups.real[0].task(20), run.validator.trial.episodes
    student = play(LearnedPolicy(task, run.start, run.teacher(task)), episodes)
    assert [results.pop("teacher_agreement_pct") for results in student] == [100] * 20
    np.testing.assert_equal(student, play(run.teacher(task), episodes))


@pytest.mark.parametrize(
    ("agent", "options"),
    [
        ("ppo", {"steps": 30_000, "rollout_steps": 32, "batch_size": 512, "gamma": 0.5}),
        ("es", {"steps": 150_000, "lr": 0.1, "sigma": 0.2}),
    ],
)
def test_agents_learn_from_nothing(agent, options, tmp_path):
    options |= {"teacher": "none", "validations": 1, "train_with": {}}
    folder = train(plan_run("cluster-fill-v0", agent, 0, {}, options), tmp_path)
    evaluation = rackgym.evaluate("cluster-fill-v0", {"new": folder}, episodes=50)
    assert evaluation.against_untrained(evaluation.row("new")).verdict == "better"


def trained_weights(agent, **options):
    learner = session("cluster-fill-v0", agent, **TINY, **options).learner
    learner.learn(lambda values: None)
    return np.concatenate([array.ravel() for array in learner.scorer().trainable.values()])


def test_each_part_of_drr_matters_and_without_them_it_is_ppo():
    off = {"use_imitation": False, "use_attn": False, "use_advantage_adjustment": 0, "beta0": 0}
    plain = trained_weights("drr", **off)
    np.testing.assert_equal(plain, trained_weights("ppo", ent_coef=0))
    for part in ({"use_imitation": True}, {"use_attn": True}, {"use_advantage_adjustment": 0.5}):
        assert not np.array_equal(trained_weights("drr", **off | part), plain)
    fixed, falling = (
        trained_weights("drr", **off | {"beta0": 0.1, "use_dynamic_entropy": dynamic})
        for dynamic in (False, True)
    )
    assert not np.array_equal(fixed, falling)


def test_advantages_are_those_of_stable_baselines_where_steps_are_the_clock():
    draw, space = np.random.default_rng(0), gym.spaces.Discrete(2)
    theirs = RolloutBuffer(32, space, space, "cpu", gae_lambda=0.7, gamma=0.9, n_envs=4)
    rewards, values = draw.normal(size=(32, 4)), draw.normal(size=(33, 4))
    starts = draw.random((33, 4)) < 0.2
    theirs.rewards, theirs.values, theirs.episode_starts = rewards, values[:-1], 1.0 * starts[:-1]
    theirs.compute_returns_and_advantage(torch.tensor(values[-1]), starts[-1])
    ours = lambda_errors(rewards, values, 0.9 * ~starts[1:], 0.7)
    np.testing.assert_allclose(ours, theirs.advantages, atol=1e-5)


@pytest.mark.parametrize("env_id", ["cluster-fill-v0", "grid-v0"])
def test_rollout_draws_its_actions_as_often_as_the_network_says(env_id):
    learner = session(env_id, "ppo", num_envs=16, rollout_steps=64, validation_episodes=1).learner
    learner.explorers[0].begin(0)
    rollout = learner.explorers[0].roll_out(learner.policy)
    log_p = learner.policy.actor(rollout.inputs).detach()
    np.testing.assert_allclose(rollout.log_p, log_p, atol=1e-4)
    assert rollout.is_chosen.sum() == rollout.inputs.num_choices
    p = log_p.exp()
    for group in (p < 0.1, p > 0.3, rollout.inputs.candidate < 2):
        deviation = (p * (1 - p))[group].sum().sqrt()
        assert abs(rollout.is_chosen[group].sum() - p[group].sum()) < 4 * deviation > 4


def test_es_can_compare_logarithms_of_the_ranking_metric():
    learner = session("cluster-v0", "es", log_offset=60, pairs=1, teacher="none").learner
    waits = [{"mean_wait_s": wait_s, "return": 0} for wait_s in (940, 40, np.nan)]
    assert learner._logarithms(waits) == pytest.approx(-np.log(np.array([1000, 100, 60]) / 60))
    assert learner._logarithms([{"mean_wait_s": -60}]) == pytest.approx([np.log(2)])


def test_es_weights_that_gain_nothing_decay_to_their_start():
    learner = session("cluster-fill-v0", "es", pairs=1, lr=0.1, weight_decay=2).learner
    start = learner.state()["weights"]
    learner.restore(learner.state() | {"weights": start + 1}, 0)
    learner._climb(np.ones((1, len(start))), np.zeros(1))
    assert learner.state()["weights"] - start == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("env_id", "given", "agent"),
    [
        ("cluster-v0", ["steps", "num_node"], "es"),
        ("cluster-v0", ["gamma"], "drr"),
        ("cluster-v0", ["gamma", "ent_coef"], "ppo"),
        ("facility-v0", ["gamma"], "ppo"),
        ("cluster-fill-v0", ["sigma"], "es"),
    ],
)
def test_the_default_agent_is_one_that_has_the_given_options(env_id, given, agent):
    assert recipe_for(env_id).agent_for(given) == agent


@pytest.mark.parametrize(
    "options",
    [
        {"pairs": 19, "episodes_per_pair": 2, "train_with": {}},  # Batches of unequal size.
        {"pairs": 3, "share_episodes": True},
        {"pairs": 7, "vary": ["mix_seed=1,2,3"], "train_with": {}},
    ],
)
def test_es_does_not_depend_on_its_threads(options):
    options = options | {"steps": 9000}
    learners = [session("cluster-fill-v0", "es", **options, threads=n).learner for n in (1, 2)]
    for learner in learners:
        learner.learn(lambda values: None)
    np.testing.assert_equal(learners[0].state(), learners[1].state())


@pytest.mark.parametrize(("agent", "options"), [("drr", TINY), ("es", {"steps": 1, "pairs": 2})])
def test_state_restores_weights_and_optimiser(agent, options):
    first, second = (session("cluster-fill-v0", agent, **options).learner for _ in range(2))
    first.learn(lambda values: None)
    second.restore(first.state(), first.steps)
    np.testing.assert_equal(second.state(), first.state())
    assert any("exp_avg" in name or "moments" in name for name in second.state())


@pytest.mark.parametrize("env_id", REGISTRY)
def test_pretrained_policies_are_small_trained_and_work_in_gymnasium(env_id):
    assert pretrained_files(env_id)
    for name, path in pretrained_files(env_id).items():
        metadata, options = load_policy(path)[1], quick_options(env_id)
        size = path.stat().st_size - load_trained_jobs(path).nbytes
        assert (size < 200_000, metadata.steps > 0) == (True, True)
        assert name.partition("+")[0] in (metadata.agent, "general")
        env = gym.make(env_id, split="evaluate", **resolve(env_id, name).env_options(options))
        policy, (observation, info) = rackgym.make_policy(name, env), env.reset(seed=0)
        while np.isnan(info["return"]):
            observation, *_, info = env.step(policy(observation))
        evaluated = rackgym.evaluate(env_id, [name], episodes=1, **options)
        assert info["return"] == pytest.approx(evaluated.estimate(name, "return").mean)


def test_learned_policy_names_a_mismatch_and_a_baseline_adapts():
    env = gym.make("cluster-fill-v0", obs_mode="flat")
    with pytest.raises(UserError, match="device_rule='fgd'"):
        rackgym.make_policy("drr", env)
    observation, _ = env.reset(seed=0)
    action = rackgym.make_policy("fgd", env)(observation)
    assert env.unwrapped.action_masks()[action]


def test_damaged_policy_files_are_refused(tmp_path):
    source, path = pretrained_files("cluster-fill-v0")["drr"], tmp_path / "mine.safetensors"
    content = source.read_bytes()
    for damaged in (b"", content[:-9], content[:-1] + bytes([content[-1] ^ 1])):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="damaged"):
            load_policy(path)
    scorer, metadata = load_policy(source)
    for change, message in (({"format_version": 3}, "upgrade"), ({"hidden_size": 1024}, "damaged")):
        save_arrays(path, scorer.arrays, metadata.model_dump() | change)
        with pytest.raises(UserError, match=message):
            load_policy(path)
    with pytest.raises(UserError, match="made for cluster-fill-v0, not cluster-v0"):
        resolve("cluster-v0", source)


@pytest.mark.parametrize("env_id", ["pipeline-v0", "cluster-fill-v0"])
def test_stored_policy_finds_its_columns_by_name(env_id):
    spec = resolve(env_id, next(iter(pretrained_files(env_id))))
    task = gym.make(env_id, **quick_options(env_id), **spec.method).unwrapped.task
    task.reset(0, rackgym.Episode("train", 0, 0))
    plain = spec.build(task)
    features = task.candidate_features, task.context_features
    task.candidate_features, task.context_features = (
        {"new": ""} | dict(reversed(each.items())) for each in features
    )
    shuffled = spec.build(task)
    task.candidate_features, task.context_features = features
    while not task.simulator.finished()[0]:
        seen = task.observe(task.all_slots)
        other = {n: np.insert(seen[n][..., ::-1], 0, 9, axis=-1) for n in ("candidates", "context")}
        actions = plain.choose(task.all_slots, seen)
        assert shuffled.choose(task.all_slots, seen | other) == actions
        task.step(task.all_slots, actions)
    missing, *kept = features[1]
    task.context_features = dict.fromkeys(kept, "")
    with pytest.raises(UserError, match=f"lacks: {missing}$"):
        spec.build(task)


LAST_LEGAL = """
def last(observation):
    mask = observation["action_mask"]
    return mask.shape[-1] - 1 - mask[..., ::-1].argmax(-1)
"""


@pytest.mark.parametrize("teacher", ["none", "rule"])
def test_drr_learns_from_labels_and_then_runs_without_their_source(teacher, tmp_path):
    (source := tmp_path / "slow.py").write_text(LAST_LEGAL)
    options = {"teacher": teacher, "imitate": f"{source}:last", "imitation_loss_weight": 100}
    options |= {"steps": 4096, "num_envs": 4, "rollout_steps": 32, "prior": {}, "validations": 1}
    options |= {"use_advantage_adjustment": 0, "validation_episodes": 1}
    trained = session("grid-v0", "drr", **options)
    trained.learner.learn(lambda values: None)
    save_policy(path := tmp_path / "new.safetensors", trained.learner.scorer(), trained.metadata)
    source.unlink()
    env = gym.make("grid-v0", **quick_options("grid-v0"), **trained.metadata.method)
    policy = rackgym.make_policy(path, env)
    assert policy(env.reset(seed=0)[0]).tolist() == [6] * 5
    assert ("is_teacher_choice" in trained.metadata.candidate_features) == (teacher != "none")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (2048, 16_384)),
        ({"steps": 8 * 64 * 256}, (256, 2048)),
        ({"steps": 1000, "batch_size": 100}, (32, 100)),
        ({"steps": 1000, "rollout_steps": 500}, (500, 16_384)),
        ({"network": "mine.py:Net"}, (512, 4096)),
    ],
)
def test_a_recipe_s_rollouts_shrink_for_a_short_run_or_a_user_s_network(given, expected):
    options = recipe_for("cluster-v0").agent_options("drr", given)
    assert (options.rollout_steps, options.batch_size) == expected

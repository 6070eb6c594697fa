"""`obs_mode="raw"`. tests/test_conformance.py checks its spaces, and that it hides the future."""

from itertools import islice

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import rackgym
from rackgym import UserError
from rackgym.agents.contender import resolve
from rackgym.conformance import legal_action
from rackgym.envs.batch import row_of
from rackgym.envs.datacenter.plans import fill_menu, new_menu, plan_kw
from rackgym.envs.registry import REGISTRY
from rackgym.sb3 import make_vec_env
from rackgym.sim.datacenter.state import site_at
from tests.own_problem.rig import RARER, Log, every_case, make, steps
from tests.support import quick_options


def tables(env, observation):
    """By name, with only the rows that are in use. `actions` and `plans` keep all theirs."""
    found = env.named(observation)
    for name in env.columns.keys() - {"scalars", "actions", "plans"}:
        found[name] = found[name][observation[f"{name}_mask"] > 0]
    return found


def cluster_pairs(t, view):
    yield t["nodes"]["free_cores"], view.cpu_milli_free / 1000
    yield t["nodes"]["free_memory_gib"], view.memory_mib_free / 1024
    yield t["nodes"]["free_gpu_1"], view.gpu_milli_free[:, 1] / 1000
    yield t["nodes"]["gpus"], view.num_gpus
    yield t["scalars"]["job_gpus"], view.job.num_gpu * view.job.gpu_milli / 1000
    if "queue" in t:
        yield t["nodes"]["oldest_age_s"], view.oldest_job_age_s
        yield t["queue"]["waited_s"], view.queue.waited_s
        yield t["queue"]["estimate_s"], view.queue.estimate_s
        yield t["queue"]["cores"], view.queue.cpu_milli / 1000
        held = np.bincount(t["running"]["node"].astype(int), t["running"]["gpus"], len(view.fits))
        yield held, view.num_gpus - view.gpu_milli_free.sum(axis=1) / 1000


def queue_pairs(t, view):
    yield t["nodes"]["free_gpus"], view.free_gpus
    for rows, jobs in ((t["queue"], view.waiting), (t["running"], view.running)):
        yield rows["job"], jobs.id
        yield rows["gpus"] * rows["num_nodes"], jobs.gpus
        for name in ("age_s", "progress_s", "restart_left_s", "priority", "preemptions"):
            yield rows[name], getattr(jobs, name)
    yield t["running"]["protected_s"] > 0, view.running.is_protected
    yield t["running"]["node"], [view.nodes_of(job)[0] for job in view.running.id]


def facility_pairs(t, view):
    for name in ("hour", "free_nodes", "usd_per_kwh", "t_per_mwh", "wet_bulb_c"):
        yield t["scalars"][name], getattr(view, name)
    yield t["scalars"]["power_kw"], view.power_w / 1000
    yield t["queue"]["waited_s"], view.queue.waited_s
    yield t["queue"]["limit_s"], view.queue.estimate_s
    yield t["running"]["nodes"], view.running.nodes
    yield t["running"]["limit_s"] - t["running"]["age_s"], view.running.remaining_s


def grid_pairs(t, view):
    yield t["nodes"]["voltage_pu"], view.voltages_pu
    yield 1e6 * t["nodes"]["pu_per_kw_b"], 1e6 * view.sensitivities_pu_per_kw[:, 1]
    yield t["scalars"]["power_c_kw"], view.power_kw[2]
    for name in ("batch", "replicas", "latency_s", "deadline_s"):
        yield t["models"][name], [getattr(model, name) for model in view.models]
    yield t["actions"]["power_w"], [[m.fitted_power_w[b] for b in view.ladder] for m in view.models]


def pipeline_pairs(t, view):
    yield t["ranks"]["held"], view.memory
    yield t["ranks"]["time_left"], view.expected_free - view.time
    yield t["ranks"]["duration"], [op.duration if op else 0 for op in view.running]
    yield t["ranks"]["is_b"], [bool(op) and op.kind == "B" for op in view.running]
    yield t["microbatches"]["encoder_weight"], view.weights[:, 1]
    yield t["microbatches"]["place"][view.admitted], range(len(view.admitted))
    yield t["microbatches"]["memory"][view.ready.microbatch], view.ready.memory


def provision_pairs(t, view):
    figures, used = view.evaluate(view.allocation), t["cells"][t["cells"]["replicas"] > 0]
    yield t["scalars"]["score"], figures["score"]
    yield t["stages"]["time_s"].sum(), figures["time_s"]
    yield t["scalars"]["usd_per_h"] * figures["time_s"] / 3600, figures["cost_usd"]
    yield t["pools"]["budget"] - t["pools"]["used"], list(view.free(view.allocation).values())
    yield sorted(used["gpus"] * used["replicas"]), sorted(g[2] * g[3] for g in view.allocation)
    is_alone = used["gpus"] == t["stages"]["gpus"][used["stage"].astype(int)]
    yield used["alone_s"][is_alone], t["stages"]["time_s"][used["stage"][is_alone].astype(int)]


def datacenter_pairs(t, view):
    for name in ("hour", "power_kw", "limit_kw", "announced_limit_kw", "voltage_budget_kw"):
        yield t["scalars"][name], getattr(view, name)
    loads = [*view.models, *view.pools]
    yield t["loads"]["gpu_w"], [load.gpu_power_w[load.point] for load in loads]
    yield t["loads"]["speed"][len(view.models) :], [pool.speed[pool.point] for pool in view.pools]
    yield t["loads"]["waiting_gpus"][len(view.models) :], [p.waiting_gpus for p in view.pools]


BESIDE_THE_VIEW = {
    "cluster-v0": cluster_pairs,
    "cluster-fill-v0": cluster_pairs,
    "cluster-queue-v0": queue_pairs,
    "datacenter-v0": datacenter_pairs,
    "facility-v0": facility_pairs,
    "grid-v0": grid_pairs,
    "pipeline-v0": pipeline_pairs,
    "provision-v0": provision_pairs,
}


@every_case
def test_tables_say_what_the_view_does_and_masked_rows_are_zero(case, tmp_path):
    env = make(case, tmp_path, obs_mode="raw", obs_rows=1000)
    for _, _, observation, _, _ in islice(steps(env), 0, 200, 7):
        for index, pair in enumerate(
            BESIDE_THE_VIEW[case.split()[0]](tables(env, observation), env.task.view(0))
        ):
            assert_allclose(*pair, rtol=1e-5, atol=1e-5, err_msg=f"pair {index}")
        for name in env.columns.keys() - {"scalars"}:
            mask = observation["action_mask" if name == "actions" else f"{name}_mask"]
            assert not observation[name][mask == 0].any()


@pytest.mark.parametrize("case", RARER)
def test_a_fork_has_the_same_tables(case, tmp_path):
    env = make(case, tmp_path, obs_mode="raw")
    for _, _, observation, _, _ in islice(steps(env), 0, 45, 11):
        assert_equal(row_of(env.fork(0).batch.observe(env.task.all_slots), 0), observation)


def of_jobs(before, action, after, events, counted):
    """The row names the job that starts, and its nodes. Whatever else stops running has ended."""
    row = before["actions"][action]
    job = row["job"] if "job" in row.dtype.names else before["scalars"]["job"]
    ran, runs = set(before["running"]["job"]), set(after["running"]["job"])
    started = set(events.started.job)
    if "node" in row.dtype.names:
        assert row["node"] == (-1 if row["is_hold"] else action)
        if not row["is_hold"]:
            assert row["free_gpus"] == before["nodes"]["free_gpus"][action]
            ran.add(job)
        is_whole = before["scalars"]["job_nodes_taken"] + 1 == before["scalars"]["job_num_nodes"]
        assert started == ({job} & counted if is_whole and not row["is_hold"] else set())
    else:
        assert (job == -1) == row["is_wait"]
        assert job in {-1, *before["queue"]["job"]}
        assert {job} & counted <= started
        assert (runs - ran) & counted <= started
    if "plan_victims" in before:
        victims = before["plan_victims"]["job"][before["plan_victims"]["action"] == action]
        nodes = before["plan_nodes"]["node"][before["plan_nodes"]["action"] == action]
        assert (len(victims), len(nodes)) == (row["victims"], row["num_nodes"])
        assert set(events.preempted.job) == set(victims) & counted
        assert set(after["running"]["node"][after["running"]["job"] == job]) <= set(nodes)
        runs |= set(after["queue"]["job"])
    assert sorted(events.ended.job) == sorted(((ran | started) - runs) & counted)


def of_fill(before, action, after, events, counted):
    taken = before["nodes"]["free_gpus"] - after["nodes"]["free_gpus"]
    assert taken[int(before["actions"][action]["node"])] == pytest.approx(
        before["scalars"]["job_gpus"], abs=1e-5
    )


def of_grid(before, action, after, events, counted):
    rows = before["actions"][range(len(action)), action]
    assert events.is_last or rows["batch"].tolist() == after["models"]["batch"].tolist()
    assert events.is_last or events.batch_changes == (1 - rows["is_current"]).sum()


def of_pipeline(before, action, after, events, counted):
    row = before["actions"][action]
    expected = [(row["microbatch"], row["stage"], row["is_b"], before["scalars"]["rank"])]
    started = events.started[["microbatch", "stage", "is_b", "rank"]].tolist()
    assert started == expected * (not row["is_wait"])


def of_provision(before, action, after, events, counted):
    row = before["actions"][action]
    assert events.is_last >= row["stops"] + row["stops_at_best"] == (row["cell"] == -1)
    if not events.is_last:
        added = after["cells"]["replicas"][int(row["cell"])] - row["replicas"]
        several = row["adds_several"] * max(4, row["replicas"] // 4)
        assert (
            row["regroups"]
            or row["recuts"]
            or added == row["adds_one"] - row["removes_one"] + several
        )
        assert not row["recuts"] or added + row["replicas"] == 1


def of_datacenter(before, action, after, events, counted):
    assert (
        events.is_last
        or before["plans"][action]["point"].tolist() == after["loads"]["point"].tolist()
    )
    assert events.is_last or events.point_changes == before["actions"][action]["loads_changed"]


EFFECTS = {
    "cluster-fill-v0": of_fill,
    "datacenter-v0": of_datacenter,
    "grid-v0": of_grid,
    "pipeline-v0": of_pipeline,
    "provision-v0": of_provision,
}


@every_case
def test_an_action_does_what_its_row_says(case, tmp_path):
    env = make(case, tmp_path, obs_mode="raw", obs_rows=1000, reward=(log := Log()))
    played = [(tables(env, step[0]), step[1], tables(env, step[2])) for step in steps(env, seed=1)]
    check = EFFECTS.get(case.split()[0], of_jobs)
    counted = {job for events in log for job in events.started.job} if check is of_jobs else None
    for step, events in zip(played[1:], log[1:], strict=True):
        check(*step, events, counted)


@pytest.mark.parametrize("env_id", REGISTRY)
def test_a_batch_shows_what_single_envs_do(env_id):
    vector = make(env_id, num_envs=3, obs_mode="raw", obs_rows=5)
    single = make(env_id, obs_mode="raw", obs_rows=5)
    (observations, _), (expected, _) = vector.reset(seed=0), single.reset(seed=2)
    for step in range(25):
        assert observations in vector.observation_space
        assert_equal(row_of(observations, 2), expected)
        actions = legal_action(observations, step)
        observations, *_ = vector.step(actions)
        is_over = single.task.simulator.finished()[0]
        expected = single.reset()[0] if is_over else single.step(actions[2])[0]


@pytest.mark.parametrize("env_id", ["cluster-v0", "cluster-queue-v0", "facility-v0"])
def test_a_short_table_is_the_start_of_a_long_one(env_id):
    short, long = (make(env_id, obs_mode="raw", obs_rows=rows) for rows in (2, 500))
    cut = 0
    for few, many in islice(zip(steps(short), steps(long), strict=True), 60):
        for name in short.columns.keys() - {"actions", "scalars", "nodes"}:
            assert_equal(few[2][name], many[2][name][:2])
            cut |= many[2][f"{name}_mask"][2]
        for name in ("queue", "running"):
            assert short.named(few[2])["scalars"][f"{name}_length"] == many[2][f"{name}_mask"].sum()
    assert cut


def test_a_plan_s_sums_are_the_site_s_own():
    env = make("datacenter-v0", obs_mode="raw")
    for _, _, observation, _, _ in steps(env):
        t, state = tables(env, observation), env.task.simulator.state
        menu, legal = new_menu(env.task.simulator.shared), observation["action_mask"] > 0
        fill_menu(env.task.simulator.shared, site_at(state, 0), 0.0, menu)
        expected = [plan_kw(menu, plan) for plan in state.plans[0, legal]]
        assert_allclose(t["actions"]["added_kw"][legal], expected, rtol=1e-6)


def test_varied_clusters_fit_one_space():
    env, sizes = make("cluster-queue-v0", obs_mode="raw", variety=True), set()
    for seed in range(12):
        observation, _ = env.reset(seed=seed)
        assert observation["nodes_mask"].sum() == len(env.task.view(0).free_gpus)
        sizes.add(observation["nodes_mask"].sum())
    assert len(sizes) > 2


def evaluated_returns(env_id, policy, **options):
    sent = cloudpickle.loads(cloudpickle.dumps(resolve(env_id, policy)))  # As to a worker.
    result = rackgym.evaluate(env_id, [sent], episodes=2, **quick_options(env_id) | options)
    return result.rows[0].values("return")[0].tolist()


def test_a_function_of_raw_tables_scores_what_the_baseline_that_it_repeats_does():
    env_id = "facility-v0"
    limit = list(make(env_id, obs_mode="raw").columns["actions"]).index("limit_s")

    def shortest(observations):
        limits = np.where(observations["action_mask"], observations["actions"][..., limit], np.inf)
        return limits[..., :-1].argmin(axis=-1)

    class InBatches:
        obs_mode, act_on_batch = "raw", staticmethod(shortest)

    class ByView:
        def decide(self, view):
            return min((job.estimate_s, job.position) for job in view.queue if job.can_start)[1]

    shortest.obs_mode = "raw"
    expected = evaluated_returns(env_id, ByView, queue_window=64)
    assert evaluated_returns(env_id, shortest, queue_window=64) == expected
    assert evaluated_returns(env_id, InBatches, queue_window=64) == expected


def test_a_baseline_acts_on_a_raw_env_as_on_any():
    played = []
    for obs_mode in ("dict", "raw"):
        env = make("pipeline-v0", obs_mode=obs_mode)
        act, observation = rackgym.make_policy("es", env), env.reset(seed=0)[0]
        played.append([])
        for _ in range(20):
            played[-1].append(act(observation))
            observation = env.step(played[-1][-1])[0]
    assert played[0] == played[1]


@pytest.mark.parametrize("is_flattened", [False, True])
def test_an_sb3_model_scores_what_it_does_in_its_own_env(is_flattened, tmp_path):
    env_id, raw = "facility-v0", {"obs_mode": "raw", "obs_rows": 4, "split": "evaluate"}
    if is_flattened:
        env = DummyVecEnv([lambda: gym.wrappers.FlattenObservation(make(env_id, **raw))])
        kind, env = "MlpPolicy", VecNormalize(env)
    else:
        kind, env = "MultiInputPolicy", make_vec_env(env_id, 1, **raw, **quick_options(env_id))
    model = MaskablePPO(kind, env, n_steps=64, n_epochs=1, seed=0, device="cpu").learn(64)
    own, returns = make(env_id, **raw), []
    for number in range(2):
        observation, has_ended = own.reset(seed=0, options={"episode": number})[0], False
        while not has_ended:
            if is_flattened:
                observation = env.normalize_obs(
                    gym.spaces.flatten(own.observation_space, observation)
                )
            action, _ = model.predict(
                observation, deterministic=True, action_masks=own.action_masks()
            )
            observation, _, has_ended, _, info = own.step(action)
        returns.append(info["return"])
    if not is_flattened:
        model.save(tmp_path / "model")
        model = MaskablePPO.load(tmp_path / "model")
    assert evaluated_returns(env_id, model) == returns
    with pytest.raises(UserError, match=r"trained on action_mask of shape \(33,\)"):
        evaluated_returns(env_id, model, queue_window=8)


MISTAKES = {
    "obs_rows has no effect": {"obs_rows": 5},
    "obs_rows must be a whole number from 1 to 100,000": {"obs_mode": "raw", "obs_rows": 10**9},
    "did you mean 'raw'": {"obs_mode": "raws"},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(UserError, match=message):
        make("pipeline-v0", **MISTAKES[message])

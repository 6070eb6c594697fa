"""The env's dynamics, mask, baselines and files."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rackgym
from rackgym.agents.baselines.pipeline.schedules import reorderings
from rackgym.agents.contender import resolve
from rackgym.envs.pipeline.view import Op
from rackgym.envs.setup import EnvSetup, make_task
from rackgym.evaluation.lineup import fitting_baselines
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.streams import Episode
from rackgym.sim.pipeline.named import SCHEDULERS
from rackgym.sim.pipeline.ops import VF, F
from rackgym.sim.pipeline.simulator import begin
from rackgym.sim.pipeline.timeline import run
from tests.pipeline import plain
from tests.support import ROOT, played, reference

ENV = "pipeline-v0"
NOISE = "F=0.3,B=0.5,VF=2,VB=1,GF=0.2"


@st.composite
def workloads(draw):
    parts = draw(st.integers(0, 2))
    return {
        "pp_size": draw(st.integers(1, 5)),
        "vpp_size": draw(st.integers(1, 3)),
        "num_microbatches": draw(st.integers(1, 14)),
        "ve_forward_limit": draw(st.integers(1, 3)),
        "include_encoder": parts > 0,
        "include_generator": parts > 1,
        "llm_spread": draw(st.sampled_from([0, 0.5])),
        "variances": draw(st.sampled_from(["", NOISE])),
        "latency": draw(st.sampled_from([0, 0.25, 5])),
        "reorder": draw(st.booleans()),
    }


def check_played(task, slot):
    """The episode ran each op once, in a possible order and within the cap."""
    options, head, results = task.options, task.simulator.state.heads[slot], task.results(slot)
    timeline = task.simulator.timeline(slot)
    ops, parts = (
        plain.listed(timeline.schedule),
        options.include_encoder + options.include_generator,
    )
    count = 2 * options.num_microbatches * (options.pp_size * options.vpp_size + parts)
    assert len({op[1:] for op in ops}) == len(ops) == count
    assert (timeline.starts >= np.array(plain.earliest_starts(timeline)) - 1e-9).all()
    assert results["peak_memory"] == pytest.approx(plain.peak_memory(timeline, options.pp_size))
    assert results["peak_memory"] <= head["cap"] + 1e-7
    assert results["excess_memory"] == 0
    assert results["makespan"] == pytest.approx(timeline.makespan)
    assert results["bubble_pct"] == pytest.approx(100 * timeline.bubble, abs=1e-6)
    assert results["return"] == pytest.approx(-timeline.makespan / timeline.lower_bound)
    assert timeline.lower_bound - 1e-9 <= run(timeline.schedule, timeline.work).makespan
    served = {tuple(i for _, k, i, s in ops if (k, s) == (kind, 0)) for kind in ("F", "B")}
    assert len(served) == 1
    if not options.reorder:
        assert served == {tuple(range(options.num_microbatches))}


@settings(max_examples=120)
@given(workloads())
def test_random_play_never_deadlocks_or_breaks_the_cap(options):
    task = played(ENV, "random", 4, **options)
    for slot in range(4):
        check_played(task, slot)


class Hoarder:
    """Allocates whenever it may, which would deadlock under a mask that only asks what fits."""

    def decide(self, view):
        return max(view.ready, key=lambda op: op.memory)


@given(workloads())
def test_hoarding_under_the_tightest_cap_never_deadlocks(options):
    tightest = make_task(ENV, options).workload.largest_claim
    check_played(played(ENV, Hoarder(), **options, memory_cap=tightest), 0)


def test_mask_allows_exactly_the_safe_admissions():
    """Each older microbatch must still fit: its own whole need, and what younger ones hold."""
    task = make_task(ENV, {"pp_size": 3, "num_microbatches": 12, "memory_cap": 3.2})
    generator, verdicts = np.random.default_rng(0), set()
    for number in range(5):
        task.reset(0, Episode("train", 0, number))
        held, owed = np.zeros((2, 3, 12))
        while not task.simulator.finished()[0]:
            view = task.view(0)
            rank, sizes = view.rank, 0.5 * view.weights[:, 1]
            for new in set(range(12)) - set(view.admitted):
                younger = [
                    held[rank, view.admitted[place + 1 :]].sum() + sizes[new]
                    for place in range(len(view.admitted))
                ]
                need = (held + owed)[rank, view.admitted] + younger
                is_safe = bool((need <= 3.2 + 1e-9).all())
                assert is_safe == any(op.microbatch == new for op in view.ready)
                verdicts.add(is_safe)
            op = view.ready[generator.integers(len(view.ready))]
            if op.kind == "VF":
                owed[:, op.microbatch] = 1
            held[rank, op.microbatch] += op.memory
            owed[rank, op.microbatch] -= op.kind == "F"
            task.act(0, op)
    assert verdicts == {True, False}


def test_waiting_is_masked_only_when_nothing_else_could_happen():
    env = gym.make(ENV, pp_size=3)
    observation, _ = env.reset(seed=0)
    may_wait = []
    for _ in range(3):
        may_wait.append(observation["action_mask"][0])
        observation = env.step(0)[0]
    assert may_wait == [1, 1, 0]


def test_greedy_that_prefers_backwards_finds_the_optimum_without_an_encoder():
    task = played(ENV, "greedy(ranking=B>F>VF>VB)", include_encoder=False)
    assert task.results(0)["makespan"] == (16 + 4 - 1) * 3
    assert task.results(0)["return"] == -1


def test_greedy_is_tuned_on_the_workload():
    fixed = "greedy(ranking=VF>B>F>VB,window=1,urgent=next,filling=next,leave_room=false)"
    evaluation = rackgym.evaluate(ENV, ["greedy", fixed], episodes=30)
    assert evaluation.compare("greedy", fixed).verdict == "better"


@pytest.mark.parametrize("agent", ["es", "ppo"])
def test_pretrained_policy_beats_bigmac_within_the_cap(agent):
    evaluation = rackgym.evaluate(ENV, [agent, "BigMac"], episodes=30)
    assert evaluation.compare(agent, "BigMac").verdict == "better"
    assert evaluation.row(agent).flags == []


def test_noise_is_hidden_until_it_happens():
    first = [gym.make(ENV, variances=each).reset(seed=3)[0] for each in ("", NOISE)]
    np.testing.assert_equal(*first)
    orders = [
        played(ENV, "best-named", variances=each).simulator.timeline(0).schedule.ops
        for each in ("", NOISE)
    ]
    np.testing.assert_array_equal(*orders)


def test_features_stay_in_the_space_on_extreme_workloads():
    extreme = {"durations": "F=1e-6,B=1e-6,VB=1e6", "encoder_memory": 1000, "vpp_size": 2}
    env = gym.make(ENV, **extreme, include_generator=True, num_microbatches=4)
    observation, ended = env.reset(seed=0)[0], False
    while not ended:
        assert observation in env.observation_space
        observation, _, ended, *_ = env.step(np.flatnonzero(observation["action_mask"])[-1])


def test_each_named_schedule_is_in_some_table_and_meets_the_same_work():
    seen = set()
    for parts in ({"include_encoder": False}, {}, {"include_generator": True}):
        options = parts | {"vpp_size": 2, "variances": NOISE}
        names = [
            each.name
            for each in fitting_baselines(EnvSetup.load(ENV, options))
            if each.name != "greedy"
        ]
        tasks = [played(ENV, name, **options) for name in names]
        totals = [task.simulator.timeline(0).durations.sum() for task in tasks]
        assert totals == pytest.approx([totals[0]] * len(names))
        seen |= set(names)
    assert seen == {*SCHEDULERS, "best-named", "random"}


def test_bigmac_in_the_given_order_sets_the_cap_and_others_are_marked():
    names = ["BigMac(reorder=false)", "BigMac", "Sandwich(reorder=false)", "best-named"]
    evaluation = rackgym.evaluate(ENV, names, episodes=12)
    given_order, reordered, _, best = (evaluation.row(n).values("makespan") for n in names)
    assert (best <= reordered).all()
    assert (reordered <= given_order).all()
    assert [row.name for row in evaluation.rows if row.flags] == ["Sandwich(reorder=false)"]
    task = played(ENV, names[0])
    assert task.results(0)["peak_memory"] == task.simulator.state.heads[0]["cap"]


def test_baselines_keep_the_order_where_the_learner_must():
    ops = played(ENV, "best-named", reorder=False).simulator.timeline(0).schedule.ops
    assert ops["microbatch"][(ops["kind"] == F) & (ops["stage"] == 0)].tolist() == list(range(16))


@given(st.integers(1, 5), st.integers(1, 17))
def test_reorderings_are_permutations(num_ranks, count):
    for order in reorderings(np.random.default_rng(count).random(count), num_ranks):
        assert sorted(order) == list(range(count))


def test_no_play_beats_the_proven_optimum():
    for case in reference("pipeline")["optimum"]:
        durations = {"VF": case["vf"], "VB": case["vb"]}
        options = {"num_microbatches": 8, "durations": durations, "reorder": False}
        task = make_task(ENV, options)
        state, weights = task.simulator.state, np.array(case["weights"])
        task.reset(0, Episode("train", 0, 0))
        state.times[0, :, [0, -1]] = np.outer([case["vf"], case["vb"]], weights)
        state.weights[0, :, 1] = weights
        greedy = resolve(ENV, "greedy").build(task)
        begin(state, 0, task.simulator.blank, case["cap"], case["lower_bound"])
        greedy.play(task.all_slots)
        assert case["home_free"]["bound"] <= task.results(0)["makespan"] + 1e-9


def test_encoder_weights_are_log_normal_tenths():
    task = make_task(ENV, {"num_microbatches": 2000})
    task.reset(0, Episode("train", 0, 0))
    weights = task.view(0).weights[:, 1]
    assert np.log(weights).mean() == pytest.approx(-0.18, abs=0.04)
    assert np.log(weights).std() == pytest.approx(0.6, abs=0.04)
    assert set(weights) <= {tenths / 10 for tenths in range(1, 41)}


def test_microbatches_come_from_a_users_table(tmp_path):
    path = tmp_path / "sizes.csv"
    path.write_text("Profile of Monday\n\nId;Encoder Weight;LLM weight\na;0,5;1\n;;\nb;6;1,25\n")
    task = played(ENV, "random", weights=path)
    assert set(map(tuple, task.simulator.work(0).weights)) == {(1, 0.5, 0), (1.25, 6, 0)}
    check_played(task, 0)
    path.write_text("id,llm_weight\na,1\nb,2\nc,1.5\nTotal,4.5\n")
    assert make_task(ENV, {"weights": path}).workload.measured[:, 0].tolist() == [
        1,
        2,
        1.5,
    ]
    path.write_text("id,tokens\na,3\n")
    with pytest.raises(UserError, match="no column llm_weight or encoder_weight"):
        make_task(ENV, {"weights": path})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_cap": 2.5}, "memory_cap must be at least 3"),
        ({"durations": "VX=1"}, "unknown op type 'VX'"),
        ({"durations": "F=0,B=0"}, "cannot both be 0"),
        ({"variances": "F=-1"}, "variances.F"),
        ({"include_encoder": False, "include_generator": True}, "needs include_encoder"),
        ({"schedule_file": "any.csv"}, "--no-include-encoder"),
        ({"weights": "any.csv", "llm_spread": 0.2}, "llm_spread has no effect"),
        ({"weights": "any.csv", "encoder_spread": 0.6}, "encoder_spread has no effect"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(UserError, match=message):
        make_task(ENV, options)


@pytest.mark.parametrize(
    ("answer", "message"),
    [(Op("B", 0, 0, 2, -1), "B0 cannot start on rank 0"), (3, "expected one of"), (None, "wait")],
)
def test_a_view_policys_impossible_answer_is_named(answer, message):
    class Stubborn:
        def decide(self, view):
            return answer

    with pytest.raises(UserError, match=message):
        played(ENV, Stubborn())


def test_example_policy_beats_random():
    example = f"{ROOT}/examples/pipeline_policy.py:LongestFirst"
    evaluation = rackgym.evaluate(ENV, [example, "random"], episodes=5)
    assert evaluation.compare("LongestFirst", "random").verdict == "better"


def test_simulate_writes_the_chart_the_traces_and_the_schedule(rackgym_command, tmp_path):
    status, output, _ = rackgym_command(
        "simulate", "--env", ENV, "--policy", "BigMac", "--out", "a"
    )
    assert status == 0
    assert "LLM ops alone" in output
    folder = tmp_path / "a"
    makespan = json.loads((folder / "summary.json").read_text())["makespan"]
    assert pd.read_parquet(folder / "ops.parquet")["end"].max() == makespan
    for viewer in ("chrome", "perfetto"):
        events = json.loads((folder / f"{viewer}_trace.json").read_text())["traceEvents"]
        assert sum(event["ph"] == "X" for event in events) == 160
    assert (folder / "gantt.png").exists()
    again = played(ENV, "csv", include_encoder=False, schedule_file=folder / "llm_schedule.csv")
    assert again.results(0)["makespan"] == 57
    assert not again.simulator.timeline(0).schedule.has(VF)

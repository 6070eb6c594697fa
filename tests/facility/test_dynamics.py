import copy
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackgym.agents.baselines.facility.scheduler import Scheduler, best_rule, family
from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import format_pairs
from rackgym.sim.core.streams import Episode
from rackgym.sim.facility import power
from rackgym.sim.facility.system import FRONTIER
from tests.facility.rig import ENV, records, starts, summary, whole, write_swf
from tests.support import ROOT, played, reference, shared_file

HOUR = 3600
KEYS = {
    "fcfs": lambda job, now: job["submit_s"],
    "sjf": lambda job, now: job["estimate_s"],
    "ljf": lambda job, now: -job["nodes"],
    "priority": lambda job, now: -job["priority"],
    "saf": lambda job, now: job["estimate_s"] * job["nodes"],
    "wfp3": lambda job, now: -(((now - job["submit_s"]) / job["estimate_s"]) ** 3) * job["nodes"],
    "f1": lambda job, now: (
        job["nodes"] * math.log10(job["estimate_s"]) + 870 * math.log10(max(job["submit_s"], 0.1))
    ),
}
job_lists = st.lists(
    st.tuples(st.integers(0, 4), st.integers(1, 30), st.integers(1, 8), st.integers(0, 20)),
    min_size=5,
    max_size=40,
)
"""Small whole numbers, so that many events fall in the same second."""


def as_swf(folder, drawn):
    submits = np.cumsum([gap for gap, *_ in drawn])
    jobs = [
        [at, run, n, run + extra] for at, (_, run, n, extra) in zip(submits, drawn, strict=True)
    ]
    return write_swf(folder.mktemp("log") / "log.swf", jobs, 8)


def cap_mw(nodes, share):
    system = FRONTIER.resized(nodes)
    return (power.idle_w(system) + share * (power.peak_w(system) - power.idle_w(system))) / 1e6


def plain_schedule(task, order, backfill):
    """One sorted pass at each event and full hour. Returns the starts, and each head's shadow."""
    table, head = records(task), task.facility(0).head
    jobs = [dict(zip(table.dtype.names, row, strict=True)) for row in table.tolist()]
    need = [np.array([job["nodes"], job["peak_w"]]) for job in jobs]
    began, shadows, now = {}, [], jobs[0]["submit_s"]
    while True:
        running = [i for i in began if began[i] + jobs[i]["run_s"] > now]
        free = np.array([head["num_nodes"], head["room_w"]]) - sum(need[i] for i in running)
        queue = [i for i, job in enumerate(jobs) if i not in began and job["submit_s"] <= now]
        queue.sort(key=lambda i: KEYS[order](jobs[i], now))
        while queue and (need[queue[0]] <= free).all():
            began[queue[0]], free = now, free - need[queue[0]]
            running.append(queue.pop(0))
        if queue and backfill != "none":
            limits = {i: began[i] + jobs[i]["estimate_s"] for i in running}
            for shadow in sorted(limits.values()):
                spare = free - need[queue[0]] + sum(need[i] for i in limits if limits[i] <= shadow)
                if (spare >= 0).all():
                    break
            shadows.append((queue[0], shadow))
            by_limit = sorted(queue[1:], key=lambda i: (jobs[i]["estimate_s"], i))
            for i in by_limit if backfill == "sjbf" else queue[1:]:
                is_harmless = backfill == "greedy" or now + jobs[i]["estimate_s"] <= shadow
                if (need[i] <= free).all() and (is_harmless or (need[i] <= spare).all()):
                    began[i], free = now, free - need[i]
                    spare = spare if is_harmless else spare - need[i]
        if len(began) == len(jobs):
            return [began[i] for i in range(len(jobs))], shadows
        events = [began[i] + jobs[i]["run_s"] for i in began] + [job["submit_s"] for job in jobs]
        tick = now + HOUR - (head["origin_s"] + now) % HOUR
        now = min(tick, *(time for time in events if time > now))


@pytest.mark.parametrize("number", range(8))
def test_reference_schedules(number, tmp_path):
    cases = reference("facility")["scheduling"]["cases"]
    assert len(cases) == 8
    case = cases[number]
    if "jobs" in case:
        options = {
            "trace": write_swf(tmp_path / "log", case["jobs"], case["nodes"]),
            "first_job": 0,
        }
    else:
        trace = shared_file("facility", "data", case["file"])
        options = {"trace": trace, "first_job": case["first"], "num_jobs": case["count"]}
    for policy, published in case["results"].items():
        task = played(ENV, policy.replace("_", "-"), **options)
        found, expected = summary(task), published.get("by_spec_rules", published)
        for name in ("mean_wait_s", "mean_bsld", "max_wait_s", "makespan_s"):
            assert found[name] == pytest.approx(expected[name], rel=1e-12), (policy, name)
            assert found[name] == pytest.approx(published[name], rel=0.02)
        if "start" in published:
            assert starts(task) == published["start"]


@pytest.mark.parametrize("backfill", ["none", "easy", "sjbf", "greedy"])
@pytest.mark.parametrize("order", KEYS)
def test_every_order_equals_a_plain_scheduler_under_a_power_cap(order, backfill):
    options = {"num_jobs": 60, "num_nodes": 100, "load": 3, "power_cap_mw": cap_mw(100, 0.4)}
    task = played(ENV, f"{order}(backfill={backfill})", **options)
    assert starts(task) == plain_schedule(task, order, backfill)[0]


@given(job_lists, st.sampled_from([0.7, 1.1]), st.sampled_from(["easy", "easy-sjbf"]))
def test_backfill_never_delays_the_head_job(tmp_path_factory, drawn, share, policy):
    trace = as_swf(tmp_path_factory, drawn)
    task = whole(trace, policy, power_cap_mw=cap_mw(8, share), age_limit=20)
    expected, shadows = plain_schedule(task, "fcfs", policy.removeprefix("easy-"))
    assert starts(task) == expected
    assert all(starts(task)[job] <= shadow for job, shadow in shadows)
    assert task.results(0)["overtakes"] == 0


@given(job_lists, st.sampled_from(["random", "ljf(backfill=greedy)", "easy"]), st.floats(0.4, 1))
def test_nodes_and_the_power_cap_are_never_exceeded(tmp_path_factory, drawn, policy, share):
    cap = cap_mw(8, share)
    task = whole(as_swf(tmp_path_factory, drawn), policy, power_cap_mw=cap)
    jobs = records(task)
    assert (jobs["start_s"] >= jobs["submit_s"]).all()
    for now in jobs["start_s"]:
        running = jobs[(jobs["start_s"] <= now) & (now < jobs["start_s"] + jobs["run_s"])]
        assert running["nodes"].sum() <= 8
        assert power.idle_w(task.system) + running["added_w"].sum() <= cap * 1e6
    assert task.results(0)["peak_mw"] <= cap


def test_the_age_limit_ends_the_starving_of_a_wide_job(tmp_path):
    stream = [[50 * number, 100, 1, 100] for number in range(100)]
    trace = write_swf(tmp_path / "log", [stream[0], [10, 500, 4, 500], *stream[1:]], 4)
    textbook = whole(trace, "sjf", age_limit=1000)
    assert starts(textbook)[1] == 5050
    assert textbook.results(0)["overtakes"] > 0
    # It is overdue at 1050, when the last job that was let in still runs until 1100.
    limited = whole(trace, "sjf", age_limit=1000, reserve_overdue=True)
    assert starts(limited)[1] == 1100
    assert limited.results(0)["overtakes"] == 0


class Idler:
    def decide(self, view):
        return None if view.can_wait else 0


def test_always_waiting_still_empties_the_queue_at_hourly_ticks(tmp_path):
    trace = write_swf(tmp_path / "log", [[100, 10, 4, 10], [200, 10, 4, 10]], 4)
    assert starts(whole(trace, Idler, age_limit="2h")) == [3 * HOUR, 3 * HOUR + 10]
    assert starts(whole(trace, Idler, reserve_overdue=False)) == [200, 210]


def test_deferral_holds_a_big_job_until_the_price_falls(tmp_path):
    jobs = [[10 * HOUR, HOUR, 3, 40 * HOUR], [10 * HOUR, 1, 1, 1]]
    trace = write_swf(tmp_path / "log", jobs, 4)
    assert starts(whole(trace, "easy(defer=0.1)")) == [21 * HOUR, 10 * HOUR]
    assert starts(whole(trace, "easy(defer=0.1)", price=0.1)) == [10 * HOUR, 10 * HOUR]


def test_headroom_holds_a_long_job_unless_the_machine_is_empty(tmp_path):
    trace = write_swf(tmp_path / "log", [[0, 50, 5, 50], [1, 9, 95, 5 * HOUR], [2, 9, 95, 9]], 100)
    assert starts(whole(trace, "easy(headroom=0.1)")) == [0, 50, 2]


def test_replay_keeps_recorded_starts_but_never_overbooks(tmp_path):
    jobs = [[0, 100, 3, 100], [5, 100, 1, 100], [6, 100, 2, 100]]
    trace = write_swf(tmp_path / "log", jobs, 4, waits=[77, 8, 94])
    task = whole(trace, "replay")
    assert starts(task) == [77, 13, 177]
    assert summary(task)["as_recorded_pct"] == pytest.approx(200 / 3)
    with pytest.raises(UserError, match="no recorded starts"):
        played(ENV, "replay")


def test_the_return_is_the_weighted_sum_of_the_metrics():
    weights = {"slowdown_weight": 2, "wait_weight": 3, "cost_weight": 5, "carbon_weight": 7}
    found = played(ENV, "random", num_jobs=200, **weights).results(0)
    cost, carbon = found["cost_usd"] / (28_227.884 * 0.094), found["co2_t"] / (28.227884 * 0.3866)
    charges = (
        2 * found["mean_bsld"] + 3 * found["mean_wait_s"] / HOUR + (5 * cost + 7 * carbon) / 200
    )
    assert found["return"] == pytest.approx(-charges, rel=1e-6)


def test_tuned_is_the_best_rule_of_its_family_on_a_fixed_window(tmp_path):
    rng = np.random.default_rng(0)
    runs = rng.integers(1, 30_000, 30)
    jobs = [[999 * n, run, rng.integers(1, 9), 2 * run] for n, run in enumerate(runs)]
    task = make_task(ENV, {"trace": write_swf(tmp_path / "log", jobs, 8), "first_job": 0})
    returns = {}
    for rule in family():
        task.reset(0, Episode("train", 0, 0))
        Scheduler(task, rule).play(task.all_slots)
        returns[rule] = task.returns()[0]
    assert returns[best_rule(task)] == max(returns.values()) > min(returns.values())
    settings = best_rule(task).model_dump(exclude_none=True)
    spelled = f"{settings.pop('order')}({format_pairs(settings)})"
    named = whole(task.options.trace, spelled, reserve_overdue=True)
    assert named.results(0)["return"] == max(returns.values())


def test_observations_and_views_do_not_give_away_run_times(tmp_path):
    seen = []
    for run_s in (200, 900):
        jobs = [[0, run_s, 2, 1000], [0, run_s, 4, 1000], [0, run_s, 1, 2000]]
        options = {"trace": write_swf(tmp_path / f"{run_s}", jobs, 4), "first_job": 0}
        task = make_task(ENV, options)
        task.reset(0, Episode("train", 0, 0))
        task.act(0, 0)
        seen.append((task.observe(task.all_slots), copy.deepcopy(vars(task.view(0)))))
    np.testing.assert_equal(*seen)
    # The last job would push the wide one back from 1000 s to 2000 s.
    harm = seen[0][0]["candidates"][0, 0, list(task.candidate_features).index("harm")]
    assert harm == pytest.approx(math.log(1 + 1000 / HOUR))


@pytest.mark.parametrize("by_candidates", [False, True])
def test_the_example_policy_equals_its_baseline(by_candidates):
    example = f"{ROOT / 'examples' / 'facility_policy.py'}:SmallestFirst"
    options = {"num_jobs": 150, "reserve_overdue": True, "queue_window": 150}
    mine = played(ENV, example, by_candidates=by_candidates, **options)
    assert starts(mine) == starts(played(ENV, "saf(backfill=greedy)", **options))


@pytest.mark.parametrize("answer", [7, -1, "first", True])
def test_a_view_policy_that_answers_nonsense_is_told(answer):
    class Wrong:
        def decide(self, view):
            return answer

    with pytest.raises(UserError, match=r"step 0.*position"):
        played(ENV, Wrong, num_jobs=5)


def test_the_pretrained_policy_clearly_beats_easy():
    learned, easy = (played(ENV, policy, episodes=100).returns() for policy in ("es", "easy"))
    gains = learned - easy
    assert gains.mean() > 2 * gains.std(ddof=1) / math.sqrt(len(gains))

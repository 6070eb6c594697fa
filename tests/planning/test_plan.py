"""A plan's answer is the one that trying every value gives, on the same jobs."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rackgym
from rackgym import UserError
from rackgym.agents.contender import resolve
from rackgym.envs.planning import findable
from rackgym.envs.registry import REGISTRY
from rackgym.envs.report import Report
from rackgym.envs.setup import EnvSetup
from rackgym.planning import words
from rackgym.planning.plan import make_plan
from rackgym.planning.question import pose
from rackgym.planning.targets import Target
from rackgym.planning.trials import Judge
from rackgym.sim.io.read_once import keeping_what_is_read
from rackgym.workers import Workers
from tests.logs.rig import QUICK_ES, busy_log, openb, philly, plain_waits, sparse_log
from tests.support import quick_options

CLUSTER, FACILITY = "cluster-v0", "facility-v0"
SWF = Path(__file__).parents[1] / "stored" / "0.1.0" / "jobs.swf"
SMALL_FACILITY = {"num_nodes": 100, "num_jobs": 100, "episodes": 1}


def few_jobs(folder, gpus, **columns):
    jobs = {"gpus": gpus, "submit": range(0, 100 * len(gpus), 100), "duration": 10}
    pd.DataFrame(jobs | columns).to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"


@keeping_what_is_read()
def plan(env_id, policy, option, *targets, values=(), episodes=None, **options):
    parsed = [Target.parse(text) for text in targets]
    question = pose(EnvSetup.load(env_id, options), [policy], option, parsed, values)
    found = make_plan(Judge(question, Workers(), episodes, 0))
    return found.answers[0], words.sentence(question, found.answers[0])


def test_the_command_agrees_with_a_plain_cluster_and_writes_its_files(rackgym_command):
    log = busy_log("<b>.csv", 300)
    waits = {size: plain_waits(log, size).mean() for size in range(1, 5)}
    expected = min(size for size, wait in waits.items() if wait <= 600)
    flags = ["--trace", log, "--policy", "best-fit", "--find", "num-node"]
    status, output, errors = rackgym_command(
        "plan", *flags, "--target", "mean_wait_s<=600", "--out", "one"
    )
    assert status == 0, errors
    stored = json.loads(Path("one/plan.json").read_text())
    ((name, policy),) = stored["policies"].items()
    assert (stored["format_version"], stored["answers"]) == (1, {name: expected})
    assert expected > 1
    assert policy["metrics"]["mean_wait_s"]["mean"] == pytest.approx(waits[expected], rel=1e-5)
    assert shlex.split(policy["flags"])[2:] == ["--num-node", str(expected), "--first-job", "0"]
    assert policy["sentence"] in output
    assert policy["workload"][0] in errors
    assert Path("one/plan.png").read_bytes().startswith(b"\x89PNG")
    report = Path("one/report.html").read_text()
    assert report.count("<img") == 2
    assert "&lt;b&gt;" in report
    assert "<b>" not in report


@pytest.mark.parametrize(("log", "policy", "limit"), [(openb, "fgd", 3000), (philly, "fgd", 600)])
def test_on_a_cluster_log_it_equals_trying_every_size(log, policy, limit):
    """On openb, fgd waits longer on 7 nodes than on 6."""
    sizes = range(1, 15)
    every = rackgym.evaluate(CLUSTER, policy, trace=log(), first_job=0, grid={"num_node": sizes})
    waits = {size: every.at(num_node=size).estimate(policy).mean for size in sizes}
    answer, sentence = plan(CLUSTER, policy, "num_node", f"mean_wait_s<={limit}", trace=log())
    assert answer.chosen.value == min(size for size in sizes if waits[size] <= limit)
    assert ("beware that 7 does not" in sentence) == (log is openb)


def test_a_cluster_that_drops_the_wide_jobs_is_no_answer(tmp_path):
    log = few_jobs(tmp_path, gpus=[1, 24, 1, 1, 1, 1])
    answer, sentence = plan(CLUSTER, "best-fit", "num_node", "mean_wait_s<=0", trace=log)
    assert answer.chosen.value == 3
    assert "at 2, 1 job could never run" in sentence
    allowed = ("mean_wait_s<=0", "unrunnable_jobs<=1")
    assert plan(CLUSTER, "best-fit", "num_node", *allowed, trace=log)[0].chosen.value == 1


def test_listing_only_small_clusters_excuses_no_dropped_job(tmp_path):
    log = few_jobs(tmp_path, gpus=[1, 24, 16, 1])
    question = (CLUSTER, "best-fit", "num_node", "mean_wait_s<=0")
    answer, sentence = plan(*question, values=["1", "2"], trace=log)
    assert answer.chosen is None
    assert "even at 2, 1 job could never run" in sentence


def test_a_facility_option_that_is_listed_best_first_drops_no_job():
    """The last value drops the most."""
    question = (FACILITY, "easy", "job_cap_mw", "mean_wait_s<=1e9")
    answer, _ = plan(*question, values=["0.1", "1", "0.09"], **SMALL_FACILITY)
    assert [trial.outcome for trial in answer.trials] == ["drops jobs", "met", "drops jobs"]


def test_jobs_that_break_a_facilitys_own_cap_count_against_no_load():
    options = SMALL_FACILITY | {"job_cap_mw": 0.1, "duration": "2d", "num_jobs": None}
    answer, _ = plan(FACILITY, "easy", "load", "mean_wait_s<=1e9", **options)
    assert answer.chosen.value == 0.99
    assert answer.evaluation.estimate("easy", "unrunnable_jobs").mean > 0


def test_a_datacenter_that_drops_the_wide_jobs_is_no_answer(tmp_path):
    site = tmp_path / "site.toml"
    site.write_text('connection_kw = 100\nduration_s = 120\n[[pools]]\nname = "a"\nnodes = 8\n')
    log = few_jobs(tmp_path, gpus=[1, 48] * 10, duration=3600)
    options = {"scenario": site, "feeder": "none", "trace": log, "values": ["1", "0.5"]}
    question = ("datacenter-v0", "none", "site_scale", "service_pct>=-1e9")
    answer, _ = plan(*question, episodes=1, **options)
    assert [trial.outcome for trial in answer.trials] == ["met", "drops jobs"]
    answer, _ = plan(*question, "unrunnable_jobs<=1e9", episodes=1, **options)
    assert [trial.estimates["unrunnable_jobs"].mean > 0 for trial in answer.trials] == [False, True]


def test_a_cluster_queue_is_sized_for_its_logs_longest_and_widest_jobs(tmp_path):
    question = ("cluster-queue-v0", "fifo", "num_node", "max_wait_s<=0")
    overlapping = few_jobs(tmp_path, gpus=[8, 8], submit=[0, 300_000], duration=400_000)
    assert plan(*question, trace=overlapping)[0].chosen.value == 2
    wide = few_jobs(tmp_path, gpus=[1, 240, 1])
    assert plan(*question, trace=wide, num_node=1)[0].chosen.value == 30


def test_the_bad_end_decides_where_a_facilitys_log_is_timed_at_random():
    options = {"trace": SWF, "poisson_arrivals": True, "episodes": 6}
    wait_s = rackgym.evaluate(FACILITY, "easy", first_job=0, load=0.9, **options).estimate(
        "easy", "mean_wait_s"
    )
    target = f"mean_wait_s<={(wait_s.mean + wait_s.high) / 2}"
    answer, _ = plan(FACILITY, "easy", "load", target, values=["0.9"], **options)
    assert answer.trials[0].outcome == "unproven"


def test_a_facility_cap_that_drops_jobs_is_no_answer():
    options = {"workload": "peak", "num_nodes": 100}
    peak_mw = rackgym.evaluate(FACILITY, "easy", **options).estimate("easy", "peak_mw").mean
    answer, _ = plan(FACILITY, "easy", "power_cap_mw", "mean_wait_s<=1e9", **options)
    assert peak_mw <= answer.chosen.value < peak_mw + 0.002
    widest = pd.read_csv(SWF, sep=r"\s+", comment=";", header=None)[4].max()
    answer, _ = plan(FACILITY, "easy", "num_nodes", "mean_wait_s<=1e9", trace=SWF)
    assert answer.chosen.value == widest


@pytest.mark.parametrize("timing", [{"load": 0.8}, {"timing": "mix"}, {"timing": "mix", "load": 1}])
def test_a_clusters_arrivals_do_not_follow_its_size(tmp_path, timing):
    options = {"trace": busy_log(tmp_path / "log.csv", 100), "num_node": 3, "num_jobs": 20}
    reference = EnvSetup.load(CLUSTER, options | timing)
    question = pose(reference, ["best-fit"], "num_node", [Target.parse("mean_wait_s<=1")])

    def arrivals_s(setup):
        policy = resolve(CLUSTER, "best-fit").bind(setup, record=True)
        policy.task.reset(0, rackgym.Episode("evaluate", 0, 0))
        policy.play(policy.task.all_slots)
        return Report(policy.task).tables()["jobs"]["arrival_s"].to_numpy()

    assert arrivals_s(question.setup_at(9)) == pytest.approx(arrivals_s(reference))
    assert arrivals_s(reference.varied({"num_node": 9})) != pytest.approx(arrivals_s(reference))


def test_a_cluster_queues_arrivals_do_not_follow_its_size():
    reference = EnvSetup.load("cluster-queue-v0", {"num_jobs": 200})
    question = pose(reference, ["fifo"], "num_node", [Target.parse("mean_wait_s<=1")])
    setups = (reference, question.setup_at(13), reference.varied({"num_node": 13}))
    episode = rackgym.Episode("evaluate", 0, 0)
    given, held, free = (each.workload.draw(episode).arrivals["submit_s"] for each in setups)
    assert held == pytest.approx(given, abs=1)
    assert free[-1] < 0.9 * given[-1]


def test_the_bad_end_of_a_clusters_interval_decides():
    options = {"num_node": 8, "num_jobs": 300, "episodes": 10}
    waits = rackgym.evaluate(CLUSTER, "best-fit", load=0.8, **options).rows[0].values("mean_wait_s")
    high = stats.t.interval(0.95, 9, waits.mean(), stats.sem(waits[0]))[1]
    for limit, outcome in ((0.999 * high, "unproven"), (1.001 * high, "met"), (-high, "missed")):
        target = f"mean_wait_s<={limit}"
        answer, sentence = plan(CLUSTER, "best-fit", "load", target, values=["0.8"], **options)
        assert answer.trials[0].outcome == outcome
        assert ("nothing meets the target" in sentence) == (outcome != "met")
        assert (answer.trials[0].episodes == 10) == (outcome != "missed")


def test_a_policy_that_trained_on_the_cluster_log_is_judged_on_its_last_fifth(rackgym_command):
    flags = ["--trace", sparse_log("log.csv", 200), "--num-node", 1, "--teacher", "best-fit"]
    assert rackgym_command("train", *QUICK_ES, *flags, "--out", "run")[0] == 0
    answer, _ = plan(CLUSTER, "run", "num_node", "mean_wait_s<=1e9", trace="log.csv")
    row = answer.evaluation.rows[0]
    assert (row.jobs_trained_on, row.job_counts()["wait_s"].sum()) == (0, 40)


def test_the_podcast_is_provisioned_for_less_than_a_known_good_mix():
    problem = {"workflow": "podcast", "objective": "ttff_cost"}
    answer, _ = plan(
        "provision-v0", "es", "budget", "ttff_s<=60", workflow="podcast", budget="A100=192,H100=16"
    )
    again = rackgym.evaluate(
        "provision-v0", "es", episodes=1, budget=answer.chosen.value, **problem
    )
    assert again.estimate("es", "ttff_s").mean <= 60
    assert again.estimate("es", "cost_usd").mean <= 28.47
    assert not any("H200" in trial.value or "H100=24" in trial.value for trial in answer.trials)


@pytest.mark.parametrize(
    ("env_id", "option", "target", "options", "cause"),
    [
        (CLUSTER, "num_nodes", "mean_wait_s<=1", {}, "did you mean 'num_node'"),
        (CLUSTER, "re_time", "mean_wait_s<=1", {}, "list its --values"),
        (CLUSTER, "load", "mean_wait<=1", {}, "did you mean 'mean_wait_s'"),
        (CLUSTER, "num_node", "mean_wait_s<=1", {"when_full": "reject"}, "rejected_jobs_pct"),
        (CLUSTER, "load", "mean_wait_s<=1", {"interarrival_time": 9}, "no effect together"),
        ("cluster-fill-v0", "num_node", "allocation_pct>=1", {}, "no size to find"),
        (FACILITY, "num_nodes", "mean_wait_s<=1", {}, "needs a trace"),
        ("provision-v0", "budget", "ttff_s<=1", {}, "--workflow podcast"),
    ],
)
def test_questions_without_a_sound_answer_are_refused(env_id, option, target, options, cause):
    with pytest.raises(UserError, match=cause):
        plan(env_id, "random", option, target, **options)


@pytest.mark.parametrize("env_id", REGISTRY)
def test_declared_values_are_ordered_and_valid(env_id):
    setup = EnvSetup.load(env_id, quick_options(env_id))
    for option, declare in findable(setup.task_type).items():
        try:
            search = declare(setup)
        except UserError:
            continue
        assert len(set(search.values)) == len(search.values) > 1
        assert search.cost or len(set(np.sign(np.diff(search.values)))) == 1
        changes = dict.fromkeys({"interarrival_time"} & setup.options.model_fields_set)
        for value in (search.values[0], search.values[-1]):
            assert getattr(setup.options.replace(**changes, **{option: value}), option)

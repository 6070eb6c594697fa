"""The results page, on folders that the real commands wrote."""

import json
import os
import queue
import shlex
import shutil
import threading
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

import rackgym
from rackgym.agents.baselines import baselines_of
from rackgym.cli import main
from rackgym.envs.registry import REGISTRY
from rackgym.evaluation.report import summary_of, write_data
from rackgym.evaluation.validations import Validations
from tests.support import ROOT, quick_options
from tests.web.rig import MARKUP, refusal, serving
from tests.web.stored_results import TRAINING, cut_off, written

OLD = ROOT / "tests" / "stored" / "0.1.0"


def change(path, **members):
    path.write_text(json.dumps(json.loads(path.read_text()) | members))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(written(tmp_path_factory), tmp_path_factory.mktemp("work") / "copy")
    run = shutil.copytree(next(folder.glob("sweep/1-*")), folder / "runs" / MARKUP)
    change(run / "progress.json", created="2020-02-03T12:00:00Z")
    (evaluation,) = folder.glob("sweep/results-*")
    summary = evaluation.rename(folder / "sweep" / "report") / "summary.json"
    summary.write_text(summary.read_text().replace('"sigma=0.2"', json.dumps(MARKUP)))
    (shutil.copytree(run, folder / "later") / "config.json").write_text('{"format_version": 99}')
    shutil.copytree(run, folder / ".hidden")
    (folder / "link").symlink_to(shutil.copytree(run, tmp_path_factory.mktemp("outside") / "run"))
    report = shutil.copytree(summary.parent, folder / "linked-report") / "report.html"
    report.unlink()
    report.symlink_to(folder / "link" / "config.json")
    only_its_page = shutil.ignore_patterns("plan.*")
    shutil.copytree(folder / "plan", folder / "other-kind", ignore=only_its_page)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder) as client:
        yield client


@pytest.fixture(scope="module")
def shared_tab(browser, server):
    with browser.new_page(base_url=str(server.base_url)) as page:
        yield page


@pytest.fixture
def tab(shared_tab):
    """Like `page`, at a fraction of its cost."""
    errors = []
    shared_tab.once("pageerror", errors.append)
    shared_tab.set_viewport_size({"width": 1280, "height": 900})
    shared_tab.goto("/results")
    yield shared_tab
    assert not errors


@pytest.fixture
def more(folder):
    """A place for one test's own results."""
    (folder / "more").mkdir()
    yield folder / "more"
    shutil.rmtree(folder / "more")


def listed(server):
    return {each["path"]: each for each in server.get("/api/results").json()["results"]}


def entry(page, path):
    return page.locator("#entries a").filter(has=page.get_by_text(path, exact=True))


def show(page, path):
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # It looks at once.
    entry(page, path).click()
    expect(page.locator("#detail h2").first).to_contain_text(path)


def test_only_results_under_the_folder_can_be_reached(server):
    found = listed(server)
    assert {path: each["kind"] for path, each in found.items()} == {
        "sweep": "sweep",
        "sweep/report": "evaluation",
        "linked-report": "evaluation",
        f"runs/{MARKUP}": "run",
        "later": "run",
        "plan": "plan",
        "grid": "evaluation",
        "other-kind": "report",
    }
    report = server.get(f"/results/{found['sweep/report']['id']}/report")
    assert report.headers["content-security-policy"].startswith("sandbox;")
    assert refusal(server.get(f"/results/{found['linked-report']['id']}/report"), 404)
    for path in ("/api/results/sweep", "/results/sweep%2Freport/report", "/static/%2E%2E/app.py"):
        assert refusal(server.get(path), 404)


def test_an_evaluation_and_its_report(page, folder):
    page.goto("/results")
    show(page, "sweep/report")
    stored = json.loads((folder / "sweep/report/summary.json").read_text())
    policies = stored["envs"]["cluster-fill-v0"]["policies"]
    assert MARKUP in policies
    rows = page.locator("tbody").first.locator("tr").all()
    for row, (name, policy) in zip(rows, policies.items(), strict=True):
        label, verdict, first = (
            text.split("\n") for text in row.locator("td").all_inner_texts()[:3]
        )
        against = policy["against_best_baseline"]["allocation_pct"] or {"verdict": "reference"}
        assert (label[0], verdict[0]) == (name, against["verdict"])
        assert first[2:] == [verdict[0]] * (verdict[0] in ("better", "worse"))
        shown = [float(each) for each in (first[0], *first[1].split(" to "))]
        assert shown == pytest.approx(list(policy["metrics"]["allocation_pct"].values()), rel=1e-3)
    assert page.locator("img").count() == 0
    page.get_by_role("link", name="Open the full report").click()
    expect(page.locator("h1")).to_contain_text("cluster-fill-v0: sigma=0.")
    assert page.locator("img").first.evaluate("picture => picture.naturalWidth") > 100


def test_an_evaluation_of_every_env_shows_whole_with_its_meanings(tab, more):
    evaluations = [
        rackgym.evaluate(env, next(iter(baselines_of(env))), episodes=2, **quick_options(env))
        for env in REGISTRY
    ]
    standing = {
        "score_pct": {"mean": 1.5, "low": 1, "high": 2},
        "won": 5,
        "undecided": 3,
        "lost": 0,
    }
    envs = {each.env: summary_of(each) for each in evaluations}
    write_data(more, "rackgym evaluate", {"envs": envs, "suite": {"entries": {"a": standing}}}, [])
    # As of an env that only its author's script registers.
    summary = more / "summary.json"
    summary.write_text(summary.read_text().replace("pipeline-v0", "unknown-v0"))
    show(tab, "more")
    _, suite, *cards = tab.locator("#detail .card").all()
    expect(suite.locator("td")).to_have_text(["a", "1.51 to 2", "5", "3", "0"])
    expect(entry(tab, "more")).to_contain_text("a, suite score % 1.5")
    for card, evaluation in zip(cards, evaluations, strict=True):
        expect(card.locator("th").nth(2)).to_have_text(evaluation.ranking.name)
        expect(card.locator(".meanings")).to_contain_text(evaluation.ranking.meaning)
        names = card.locator("td:first-child").all_inner_texts()
        assert {name.split("\n")[0] for name in names} == {evaluation.rows[0].name}
    assert not cut_off(tab)


def test_what_the_first_release_stored_opens(tab, more):
    for name in ("results/queue", "finished", "interrupted/cluster-v0-es", "sweep"):
        shutil.copytree(OLD / name, more / name.replace("finished", "finished-20200203-120000"))
    show(tab, "more/results/queue")
    expect(tab.locator("td").nth(2)).to_contain_text("228.7")
    expect(tab.locator(".meanings")).to_contain_text("lower is better")
    show(tab, "more/finished-20200203-120000")
    expect(tab.locator("#detail")).to_contain_text("2020-02-03")
    expect(tab.locator("#detail .state")).to_have_text("Finished")
    expect(tab.locator(".curves circle")).to_have_count(3)
    show(tab, "more/interrupted/cluster-v0-es")
    expect(tab.locator("#detail .state")).to_contain_text("Stopped at")
    show(tab, "more/sweep")
    expect(tab.locator("#detail .state")).to_have_text("Stopped at 75 %")
    expect(tab.locator(".resume")).to_have_text(f"rackgym sweep --resume {more / 'sweep'}")


def test_a_copy_of_a_run_of_the_second_release_keeps_its_date(server, folder, more):
    run = shutil.copytree(folder / "runs" / MARKUP, more / "run", copy_function=shutil.copy)
    (run / "progress.json").unlink()
    validations = json.loads((run / "validation.json").read_text())["validations"]
    as_it_was = {"format_version": 2, "validations": validations}
    (run / "validation.json").write_text(json.dumps(as_it_was))
    next(run.glob("events.*")).rename(run / "events.out.tfevents.1600000000.host.1.0")
    shown = server.get(f"/api/results/{listed(server)['more/run']['id']}").json()
    assert (shown["created_s"], shown["state"], shown["problems"]) == (1.6e9, "finished", [])
    assert shown["curves"][0]["validations"] == validations
    assert shown["metrics"]["allocation_pct"]["better"] == "higher"


def test_a_plan_a_grid_and_any_other_report(tab, folder):
    show(tab, "plan")
    plan = json.loads((folder / "plan/plan.json").read_text())
    expect(tab.locator("td")).to_have_text(["fgd", str(plan["answers"]["fgd"])])
    show(tab, "grid")
    expect(tab.locator("#detail h2").last).to_contain_text("cluster-fill-v0 with demand=0.9: 2")
    show(tab, "other-kind")
    expect(tab.locator("#detail")).to_contain_text(plan["heading"])
    tab.get_by_role("link", name="Open the full report").click()
    expect(tab).to_have_title(plan["heading"])


def test_a_run_stands_beside_its_baselines_even_if_a_file_cannot_be_read(tab, folder):
    tab.set_viewport_size({"width": 360, "height": 700})
    show(tab, f"runs/{MARKUP}")
    stored = json.loads((folder / "runs" / MARKUP / "validation.json").read_text())
    first = stored["validations"][0]["allocation_pct"]
    expect(tab.locator(".curves circle")).to_have_count(len(stored["validations"]))
    best = max(stored["baselines"], key=lambda name: stored["baselines"][name]["allocation_pct"])
    expect(tab.locator(f".curves [data-name='best baseline: {best}']")).to_have_count(1)
    assert set(tab.locator(".baselines dt").all_inner_texts()) == set(
        baselines_of("cluster-fill-v0")
    )
    tab.locator(".curves").hover(position={"x": 45, "y": 50})
    expect(tab.locator("#tooltip")).to_contain_text(f"step 0{first:.5g}")
    assert tab.locator("img").count() == 0
    assert tab.evaluate("document.documentElement.scrollWidth") == 360

    show(tab, "later")
    expect(tab.locator(".problem")).to_contain_text("config.json needs a later release")
    expect(tab.locator(".curves circle")).to_have_count(len(stored["validations"]))


def test_a_run_is_followed_as_it_trains_stops_and_resumes(page, more, monkeypatch):
    orders, write = queue.Queue(), Validations.write

    def write_when_told(self, folder):
        if orders.get() == "interrupt":
            raise KeyboardInterrupt
        write(self, folder)

    flags = [*TRAINING.split(), "--validations", "4", "--out", str(more / "a run")]
    state, dots = page.locator("#detail .state"), page.locator(".curves circle")
    trainer = threading.Thread(target=main, args=(["train", *flags],))
    page.add_init_script("const wait = setTimeout; setTimeout = (then, ms) => wait(then, ms / 10)")
    page.goto("/results")
    with monkeypatch.context() as patched:
        patched.setattr(Validations, "write", write_when_told)
        trainer.start()
        try:
            show(page, "more/a run")
            expect(state).to_have_text("Training, 0 %")
            expect(dots).to_have_count(0)
            orders.put("write")
            orders.put("write")
            expect(dots).to_have_count(2)
            expect(state).to_contain_text("Training")
        finally:
            orders.put("interrupt")
            trainer.join()
    done = json.loads((more / "a run" / "progress.json").read_text())["done"]
    assert 2000 <= done < 4000
    expect(state).to_have_text(f"Stopped at {done // 40} %")
    assert main(shlex.split(page.locator(".resume").inner_text())[1:]) == 0
    expect(state).to_have_text("Finished")
    expect(dots).to_have_count(5)


def test_a_killed_run_goes_silent_and_is_then_stopped(server, folder, more, monkeypatch):
    run = shutil.copytree(folder / "runs" / MARKUP, more / "killed")
    for name in ("validation.json", "checkpoint.safetensors"):
        (run / name).unlink()
    now = datetime.now().astimezone()
    change(run / "progress.json", updated=now.isoformat(), has_ended=False, done=320)
    for silent_s, state in ((5, "training"), (11, "stopped")):
        later = now + timedelta(seconds=silent_s)
        monkeypatch.setattr("rackgym.training.progress.now", lambda later=later: later)
        shown = listed(server)["more/killed"]
        assert (shown["state"], shown["done_pct"]) == (state, 8)


@pytest.mark.parametrize("content", ["", '{"format_version": 1}'])
def test_a_damaged_file_costs_only_its_own_part(server, folder, more, content):
    sweep = shutil.copytree(folder / "sweep", more / "sweep")
    patterns = ("sweep.json", "1-*/*.json", "1-*/policy.*", "report/summary.json")
    files = [path for pattern in patterns for path in sweep.glob(pattern)]
    assert len(files) == 6
    for path in files:
        whole = path.read_bytes()
        path.write_text(content)
        os.utime(path, (0, 0))
        shown = server.get(f"/api/results/{listed(server)['more/sweep']['id']}").json()
        (problem,) = shown["problems"] + shown["reports"][0]["problems"]
        assert f"{path.name} is damaged, so " in problem
        assert [run["env_ids"] for run in shown["runs"]] == [["cluster-fill-v0"]] * 2
        assert len(shown["curves"]) == 2 - (path.name == "validation.json")
        path.write_bytes(whole)


def test_a_sweep_leads_to_its_runs_and_two_runs_show_together(tab):
    show(tab, "sweep")
    expect(tab.locator(".legend span").first).to_have_text("sigma=0.1")
    expect(tab.locator(".curves circle")).to_have_count(6)
    report = tab.get_by_role("link", name="Open the full report").get_attribute("href")
    assert tab.request.get(report).ok
    tab.locator("#detail").get_by_role("link", name="2-sigma-0.2-seed0").click()
    expect(tab.locator(".curves circle")).to_have_count(3)
    tab.get_by_label("Compare sweep/1-sigma-0.1-seed0").check()
    tab.get_by_role("heading", name="2 runs together").wait_for()
    tab.get_by_label("Metric").select_option("fragmented_pct")
    tab.reload()
    expect(tab.get_by_label("Metric")).to_have_value("fragmented_pct")
    expect(tab.locator(".curves circle")).to_have_count(6)
    expect(tab.locator(".differences td")).to_have_text(["sigma", "0.2", "0.1"])
    assert not cut_off(tab)


def test_the_filter_takes_an_agent_an_env_a_date_and_several_words(tab, folder):
    planned_on = json.loads((folder / "plan/plan.json").read_text())["created"][:10]
    run = f"runs/{MARKUP}"
    expect(entry(tab, run)).to_contain_text("2020-02-03")
    expect(entry(tab, run)).to_contain_text("cluster-fill-v0 · esallocation_pct ")
    for words, paths in {
        "ES 2020-02": {run, "later"},
        "fill-v0  february img": {run},
        f"{planned_on} plan demand": {"plan", "other-kind"},
        "fgd grid-v0": set(),
    }.items():
        tab.get_by_label("Filter").fill(words)
        assert set(tab.locator("#entries strong").all_inner_texts()) == paths

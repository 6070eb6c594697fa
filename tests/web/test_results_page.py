"""The results page, on folders that the real commands wrote."""

import json
import os
import queue
import shlex
import shutil
import threading
from datetime import date, datetime, timedelta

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
    if not page.url.partition("?")[0].partition("#")[0].endswith("/results"):
        page.goto("/results")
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


def test_an_evaluation_of_every_env_shows_whole_with_its_meanings(page, more):
    evaluations = [
        rackgym.evaluate(env, next(iter(baselines_of(env))), episodes=2, **quick_options(env))
        for env in REGISTRY
    ]
    write_data(more, "rackgym evaluate", {"envs": {e.env: summary_of(e) for e in evaluations}}, [])
    # As of an env that only its author's script registers.
    summary = more / "summary.json"
    summary.write_text(summary.read_text().replace("pipeline-v0", "unknown-v0"))
    show(page, "more")
    cards = page.locator("#detail .card").all()[1:]
    for card, evaluation in zip(cards, evaluations, strict=True):
        expect(card.locator("th").nth(2)).to_have_text(evaluation.ranking.name)
        expect(card.locator(".meanings")).to_contain_text(evaluation.ranking.meaning)
        names = card.locator("td:first-child").all_inner_texts()
        assert {name.split("\n")[0] for name in names} == {evaluation.rows[0].name}
    assert not cut_off(page)


def test_what_the_first_release_stored_opens(page, more):
    for name in ("results/queue", "finished", "interrupted/cluster-v0-es", "sweep"):
        shutil.copytree(OLD / name, more / name.replace("finished", "finished-20200203-120000"))
    show(page, "more/results/queue")
    expect(page.locator("td").nth(2)).to_contain_text("228.7")
    expect(page.locator(".meanings")).to_contain_text("lower is better")
    show(page, "more/finished-20200203-120000")
    expect(page.locator("#detail")).to_contain_text("2020-02-03")
    expect(page.locator("#detail .state")).to_have_text("Finished")
    expect(page.locator(".curves circle")).to_have_count(3)
    show(page, "more/interrupted/cluster-v0-es")
    expect(page.locator("#detail .state")).to_contain_text("Stopped at")
    show(page, "more/sweep")
    expect(page.locator("#detail .state")).to_have_text("Stopped at 75 %")
    expect(page.locator(".resume")).to_have_text(f"rackgym sweep --resume {more / 'sweep'}")


def test_a_plan_a_grid_and_any_other_report(page, folder):
    show(page, "plan")
    plan = json.loads((folder / "plan/plan.json").read_text())
    expect(page.locator("td")).to_have_text(["fgd", str(plan["answers"]["fgd"])])
    show(page, "grid")
    expect(page.locator("#detail h2").last).to_contain_text("cluster-fill-v0 with demand=0.9: 2")
    show(page, "other-kind")
    expect(page.locator("#detail")).to_contain_text(plan["heading"])
    page.get_by_role("link", name="Open the full report").click()
    expect(page).to_have_title(plan["heading"])


def test_a_run_stands_beside_its_baselines(page, folder):
    page.set_viewport_size({"width": 360, "height": 700})
    show(page, f"runs/{MARKUP}")
    stored = json.loads((folder / "runs" / MARKUP / "validation.json").read_text())
    first = stored["validations"][0]["allocation_pct"]
    expect(page.locator(".curves circle")).to_have_count(len(stored["validations"]))
    best = max(stored["baselines"], key=lambda name: stored["baselines"][name]["allocation_pct"])
    expect(page.locator(f".curves [data-name='best baseline: {best}']")).to_have_count(1)
    assert set(page.locator(".baselines dt").all_inner_texts()) == set(
        baselines_of("cluster-fill-v0")
    )
    page.locator(".curves").hover(position={"x": 45, "y": 50})
    expect(page.locator("#tooltip")).to_contain_text(f"step 0{first:.5g}")
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_run_is_followed_as_it_trains_stops_and_resumes(page, more, monkeypatch):
    orders, write = queue.Queue(), Validations.write

    def write_when_told(self, folder):
        if orders.get() == "interrupt":
            raise KeyboardInterrupt
        write(self, folder)

    flags = [*TRAINING.split(), "--validations", "4", "--out", str(more / "a run")]
    state, dots = page.locator("#detail .state"), page.locator(".curves circle")
    trainer = threading.Thread(target=main, args=(["train", *flags],))
    page.clock.install()
    page.goto("/results")

    def soon(locator, text):
        while not locator.filter(has_text=text).count():
            assert next(patience, None), f"{text} never showed"
            page.clock.run_for(2000)
            page.wait_for_timeout(100)

    patience = iter(range(1, 2000))
    with monkeypatch.context() as patched:
        patched.setattr(Validations, "write", write_when_told)
        trainer.start()
        try:
            soon(page.locator("#entries a"), "more/a run")
            show(page, "more/a run")
            expect(state).to_have_text("Training, 0 %")
            expect(dots).to_have_count(0)
            orders.put("write")
            orders.put("write")
            soon(dots.nth(1), "")
            expect(state).to_contain_text("Training")
        finally:
            orders.put("interrupt")
            trainer.join()
    done = json.loads((more / "a run" / "progress.json").read_text())["done"]
    assert 2000 <= done < 4000
    soon(state, f"Stopped at {done // 40} %")
    assert main(shlex.split(page.locator(".resume").inner_text())[1:]) == 0
    soon(state, "Finished")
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


def test_a_run_with_a_file_that_cannot_be_read_shows_the_rest(page):
    show(page, "later")
    expect(page.locator(".problem")).to_contain_text("config.json needs a later release")
    expect(page.locator(".curves circle")).to_have_count(3)


def test_a_sweep_leads_to_its_runs_and_two_runs_show_together(page):
    show(page, "sweep")
    expect(page.locator(".legend span").first).to_have_text("sigma=0.1")
    expect(page.locator(".curves circle")).to_have_count(6)
    report = page.get_by_role("link", name="Open the full report").get_attribute("href")
    assert page.request.get(report).ok
    page.locator("#detail").get_by_role("link", name="2-sigma-0.2-seed0").click()
    expect(page.locator(".curves circle")).to_have_count(3)
    page.get_by_label("Compare sweep/1-sigma-0.1-seed0").check()
    page.get_by_role("heading", name="2 runs together").wait_for()
    page.get_by_label("Metric").select_option("fragmented_pct")
    page.reload()
    expect(page.get_by_label("Metric")).to_have_value("fragmented_pct")
    expect(page.locator(".curves circle")).to_have_count(6)
    expect(page.locator(".differences td")).to_have_text(["sigma", "0.2", "0.1"])
    assert not cut_off(page)


def test_the_filter_takes_an_agent_an_env_a_date_and_several_words(page):
    page.goto("/results")
    run = f"runs/{MARKUP}"
    expect(entry(page, run)).to_contain_text("2020-02-03")
    expect(entry(page, run)).to_contain_text("cluster-fill-v0 · esallocation_pct ")
    for words, paths in {
        "ES 2020-02": {run, "later"},
        "fill-v0  february img": {run},
        f"{date.today()} plan demand": {"plan", "other-kind"},
        "fgd grid-v0": set(),
    }.items():
        page.get_by_label("Filter").fill(words)
        assert set(page.locator("#entries strong").all_inner_texts()) == paths

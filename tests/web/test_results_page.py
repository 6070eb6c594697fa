"""The results page, on folders that the real commands wrote."""

import json
import shutil
from contextlib import chdir

import pytest
from playwright.sync_api import expect

from rackgym.cli import main
from tests.web.rig import MARKUP, refusal, serving

SWEEP = "sweep --env cluster-fill-v0 --num-node 8 --agent es --steps 4000 --pairs 2 --seeds 1"
SWEEP += " --validations 2 --validation-episodes 2 --episodes 4 --grid sigma=0.1,0.2 --out sweep"
FILL = "--env cluster-fill-v0 --num-node 8 --policy fgd --episodes 2"
PLAN = f"plan {FILL} --find demand --values 0.5 1.3 --target allocation_pct>=60 --out plan"
GRID = f"evaluate {FILL} --grid demand=0.5,0.9 --out grid"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("work")
    with chdir(folder):
        assert [main(command.split()) for command in (SWEEP, PLAN, GRID)] == [0, 0, 0]
    run = shutil.copytree(next(folder.glob("sweep/1-*")), folder / "runs" / MARKUP)
    (evaluation,) = folder.glob("sweep/results-*")
    summary = evaluation.rename(folder / "sweep" / "report") / "summary.json"
    summary.write_text(summary.read_text().replace('"sigma=0.2"', json.dumps(MARKUP)))
    (shutil.copytree(run, folder / "later") / "config.json").write_text('{"format_version": 99}')
    shutil.copytree(run, folder / ".hidden")
    (folder / "link").symlink_to(shutil.copytree(run, tmp_path_factory.mktemp("outside") / "run"))
    report = shutil.copytree(summary.parent, folder / "linked-report") / "report.html"
    report.unlink()
    report.symlink_to(folder / "link" / "config.json")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving(folder) as client:
        yield client


def show(page, path):
    page.goto("/results")
    page.locator("#entries a", has_text=path).click()


def test_only_results_under_the_folder_can_be_reached(server):
    listed = {each["path"]: each for each in server.get("/api/results").json()["results"]}
    assert {path: each["kind"] for path, each in listed.items()} == {
        "sweep": "sweep",
        "sweep/report": "evaluation",
        "linked-report": "evaluation",
        f"runs/{MARKUP}": "run",
        "later": "run",
        "plan": "plan",
        "grid": "evaluation",
    }
    report = server.get(f"/results/{listed['sweep/report']['id']}/report")
    assert report.headers["content-security-policy"].startswith("sandbox;")
    assert refusal(server.get(f"/results/{listed['linked-report']['id']}/report"), 404)
    for path in ("/api/results/sweep", "/results/sweep%2Freport/report", "/static/%2E%2E/app.py"):
        assert refusal(server.get(path), 404)


def test_an_evaluation_and_its_report(page, folder):
    show(page, "sweep/report")
    stored = json.loads((folder / "sweep/report/summary.json").read_text())
    policies = stored["envs"]["cluster-fill-v0"]["policies"]
    expect(page.locator("#detail h2").first).to_have_text("sweep/report")
    assert MARKUP in policies
    for row, (name, policy) in zip(page.locator("tr").all()[1:], policies.items(), strict=True):
        label, verdict, first = (
            text.split("\n") for text in row.locator("td").all_inner_texts()[:3]
        )
        against = policy["against_best_baseline"]["allocation_pct"] or {"verdict": "reference"}
        assert (label[0], verdict[0]) == (name, against["verdict"].replace("unclear", "tie"))
        shown = [float(each) for each in (first[0], *first[1].split(" to "))]
        assert shown == pytest.approx(list(policy["metrics"]["allocation_pct"].values()), rel=1e-3)
    assert page.locator("img").count() == 0
    page.get_by_role("link", name="Open the full report").click()
    expect(page).to_have_title("rackgym evaluation")
    assert page.locator("img").first.evaluate("picture => picture.naturalWidth") > 100


def test_a_plan_and_a_grid(page, folder):
    show(page, "plan")
    answer = json.loads((folder / "plan/plan.json").read_text())["answers"]["fgd"]
    expect(page.locator("td")).to_have_text(["fgd", str(answer)])
    page.get_by_role("link", name="Open the full report").click()
    expect(page).to_have_title("rackgym plan")
    show(page, "grid")
    expect(page.locator("#detail h2").last).to_contain_text("cluster-fill-v0 with demand=0.9: 2")


def test_a_run_a_sweep_and_an_error(page, folder):
    page.set_viewport_size({"width": 360, "height": 700})
    show(page, MARKUP)
    stored = json.loads((folder / "runs" / MARKUP / "validation.json").read_text())["validations"]
    expect(page.locator("#detail h2").first).to_have_text(f"runs/{MARKUP}")
    expect(page.locator(".curves circle")).to_have_count(len(stored))
    page.locator(".curves").hover(position={"x": 45, "y": 50})
    expect(page.locator("#tooltip")).to_contain_text(f"step 0{stored[0]['allocation_pct']:.5g}")
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_label("Filter").fill("sweep sweep")
    page.locator("#entries a").click()
    expect(page.locator(".legend span")).to_have_text(["sigma=0.1", "sigma=0.2"])
    expect(page.locator(".curves .series")).to_have_count(2)

    page.get_by_label("Filter").fill("later")
    page.locator("#entries a").click()
    expect(page.get_by_role("alert")).to_contain_text("format version 99; upgrade rackgym")

"""The reports on a phone and on paper, their tables for papers, and their pictures."""

import json
import re
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

import rackgym
from rackgym.cli import main
from rackgym.evaluation import figures, report, tables
from tests.web.stored_results import cut_off, written

LONG = "facility-v0-es-20260101-120000-with-a-larger-step-and-no-teacher"
ARTICLE_TEXT_PT = 345


@pytest.fixture(scope="module")
def facility():
    """The env with the most metrics, under long names."""
    policies = {LONG: "easy", LONG + "2": "fcfs", "mine": "es"}
    return rackgym.evaluate("facility-v0", policies, episodes=12, num_jobs=300)


@pytest.fixture(scope="module")
def results(facility, tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(report, "episode_figures", lambda *_: {})  # They are slow to draw.
        report.write_results(folder, [facility], f"rackgym evaluate --policy {LONG * 3}")
    return folder


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    """Two runs that differ in their seed, the second killed after its second validation."""
    first = next(written(tmp_path_factory).glob("sweep/1-*"))
    runs = tmp_path_factory.mktemp("runs")
    shutil.copytree(first, runs / "seed0")
    flags = "--env cluster-fill-v0 --num-node 8 --agent es --steps 4000 --pairs 2 --sigma 0.1"
    flags += f" --validations 2 --validation-episodes 2 --seed 1 --out {runs / 'seed1'}"
    assert main(["train", *flags.split()]) == 0
    stored = json.loads((path := runs / "seed1" / "validation.json").read_text())
    path.write_text(json.dumps(stored | {"validations": stored["validations"][:2]}))
    return runs


@pytest.fixture(scope="module")
def tab(browser):
    with browser.new_page() as page:
        yield page


def test_every_figure_shows_on_a_phone_and_on_paper(tab, facility, results):
    tab.goto((results / "report.html").as_uri())
    assert not cut_off(tab)
    cells = [cell for grid in tables.grids(facility) for row in grid.rows for cell in row]
    assert any(cell.mark == "worse" for cell in cells)
    tab.emulate_media(media="print")
    printed = {" ".join(text.split()) for text in tab.locator("td").all_inner_texts()}
    assert printed == {f"{cell.text} {cell.mark}".strip() for cell in cells}
    assert tab.title().startswith(f"facility-v0: mine against {LONG}")
    version, written_at = re.match(r"rackgym (\S+), (.{16})", tab.inner_text("body")).groups()
    assert version == rackgym.__version__
    assert abs(datetime.now() - datetime.fromisoformat(written_at)) < timedelta(hours=2)


@pytest.mark.parametrize("name", ["plan", "grid"])
def test_the_other_reports_fit_too(tab, tmp_path_factory, name):
    tab.goto((written(tmp_path_factory) / name / "report.html").as_uri())
    assert not cut_off(tab)
    tab.emulate_media(media="print")
    assert tab.locator("td").last.is_visible()
    assert tab.title() == tab.inner_text("h1")


def test_what_got_worse_is_said_in_every_format(facility, results):
    worse = next(c for row in tables.other_metrics(facility).rows for c in row if c.mark == "worse")
    assert f"(worse) {worse.text}" in str(facility)
    assert f"(worse) {worse.text}" in (results / "table.md").read_text()
    assert rf"$^\mathrm{{w}}${worse.text.split()[0]}" in (results / "table.tex").read_text()


def test_the_latex_tables_fit_an_article(results):
    """By the widths of Computer Modern, whose 7 pt cut is 14 % wider than a scaled 10 pt one."""
    font = FontProperties(fname=Path(matplotlib.get_data_path(), "fonts/ttf/cmr10.ttf"), size=8)

    def width_pt(cell):
        lines = re.sub(r"\\(begin|end)\{tabular\}(\[b\]\{@\{\}.@\{\}\})?", "", cell).split("\\\\")
        texts = (re.sub(r"\$\^.*?\$|\$\\pm\$", "W", line).replace("\\_", "-") for line in lines)
        return max(text_to_path.get_text_width_height_descent(t, font, False)[0] for t in texts)

    bodies = re.findall(r"\\toprule\n(.*?)\\bottomrule", (results / "table.tex").read_text(), re.S)
    assert len(bodies) > 2
    for body in bodies:
        rows = [line[:-3].split(" & ") for line in body.splitlines() if line != r"\midrule"]
        widths = np.array([[width_pt(cell) for cell in row] for row in rows])
        assert (widths.max(axis=0) + 2 * 3).sum() < ARTICLE_TEXT_PT


def test_long_names_clip_no_picture(facility):
    for name, figure in figures.comparison_figures(facility).items():
        FigureCanvasAgg(figure).draw()
        used = figure.get_tightbbox()
        assert used.x0 >= 0 and used.x1 <= figure.get_figwidth(), name
        assert figure.axes[0].get_position().width > 0.5, name


def test_a_killed_seed_is_not_carried_on_and_curves_have_a_baseline(seeds):
    evaluation = rackgym.evaluate("cluster-fill-v0", f"mine={seeds}/*", episodes=2, num_node=8)
    assert "seed1 did not finish training" in evaluation.row("mine").notes
    gaps = []
    for path in sorted(seeds.glob("*/validation.json")):
        stored = json.loads(path.read_text())
        best = max(each["allocation_pct"] for each in stored["baselines"].values())
        gaps.append([(row["steps"], row["allocation_pct"] - best) for row in stored["validations"]])
    (panel,) = figures.comparison_figures(evaluation)["learning-curves"].axes
    lines = {line.get_label().partition(":")[0]: line for line in panel.lines}
    steps, means = lines[f"{evaluation.row('mine').label}, mean of 2 seeds"].get_data()
    assert list(steps) == [step for step, _ in gaps[1]]
    assert means[0] == pytest.approx((gaps[0][0][1] + gaps[1][0][1]) / 2)
    assert list(lines["did not finish"].get_xydata()[0]) == pytest.approx(gaps[1][-1])
    assert list(lines["best baseline"].get_ydata()) == [0, 0]


def test_two_runs_alone_meet_no_baseline(seeds, tmp_path, monkeypatch):
    runs = sorted(seeds.iterdir())
    evaluation = rackgym.evaluate("cluster-fill-v0", runs, episodes=2, num_node=8)
    monkeypatch.setattr(report, "comparison_figures", lambda *_: {})
    monkeypatch.setattr(report, "episode_figures", lambda *_: {})
    report.write_results(tmp_path, [evaluation], "rackgym evaluate")
    text = (tmp_path / "report.html").read_text()
    assert "No baseline was evaluated" in text
    assert "best baseline" not in text


def test_a_baseline_far_behind_squashes_nothing():
    policies = ["fgd", "best-fit", "gpu-packing", "random"]
    evaluation = rackgym.evaluate("cluster-fill-v0", policies, episodes=4, num_node=8)
    *close, last = evaluation.rows
    for results in last.played[0].results:
        results["allocation_pct"] -= 1000
    for name in ("differences", "distributions"):
        (panel,) = figures.comparison_figures(evaluation)[name].axes
        offset = evaluation.estimate(close[0].name).mean * (name == "differences")
        low, high = np.array(panel.get_xlim()) + offset
        assert all(0 < low < evaluation.estimate(row.name).mean < high for row in close)
        (arrow,) = panel.texts
        shown = float(arrow.get_text().removeprefix("← ").replace(",", "")) + offset
        assert shown == pytest.approx(evaluation.estimate(last.name).mean, rel=0.01)

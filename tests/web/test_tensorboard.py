"""TensorBoard, started as the README starts it."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tests.support import ROOT
from tests.web.rig import wait_until
from tests.web.stored_results import written

QUEUE = "--env cluster-v0 --num-jobs 100 --num-node 4 --teacher none --agent es --steps 400"
QUEUE += " --pairs 1 --validations 1 --validation-episodes 2 --seeds 1 --episodes 2"


@contextmanager
def tensorboard(folder):
    readme = (ROOT / "README.md").read_text()
    program, *flags = re.search(r"tensorboard --logdir \w+", readme)[0].split()
    command = [Path(sys.executable).with_name(program), *flags, "--port", "0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = (re.match(r"TensorBoard \S+ at (\S+)", line) for line in process.stderr)
            yield next(filter(None, said))[1]
        finally:
            process.terminate()


def lines_of(runs, sweep, best_of):
    """Each run's name, and that of its best baseline."""
    lines = []
    for path in sorted(runs.glob(f"{sweep}/*/validation.json")):
        stored, run = json.loads(path.read_text()), path.parent.relative_to(runs)
        ranking, baselines = next(iter(stored["metrics"])), stored["baselines"]
        best = best_of(baselines, key=lambda name: baselines[name][ranking])
        lines += [str(run), f"{run}/baselines/{best}"]
    return lines


def test_it_opens_on_each_envs_runs_beside_their_best_baselines(
    browser, rackgym_command, tmp_path, tmp_path_factory, monkeypatch, capsys
):
    shutil.copytree(written(tmp_path_factory) / "sweep", tmp_path / "runs" / "fill")
    capsys.readouterr()
    monkeypatch.setattr("rackgym.commands.sweep.conclude", lambda *_: None)
    status, _, notices = rackgym_command("sweep", *QUEUE.split(), "--out", "runs/queue")
    assert (status, re.findall(r"--logdir (\S+)", notices)) == (0, ["runs/queue"])

    charts = {
        "1_score/cluster-fill-v0/allocation_pct": lines_of(tmp_path / "runs", "fill", max),
        "1_score/cluster-v0/mean_wait_s": lines_of(tmp_path / "runs", "queue", min),
    }
    every_line = {line for lines in charts.values() for line in lines}
    assert len(every_line) == 2 * 3
    with tensorboard(tmp_path) as address, browser.new_page() as page:
        tags = f"{address}data/plugin/scalars/tags"
        wait_until(lambda: page.request.get(tags).json().keys() == every_line)
        page.goto(address)
        for index, (tag, lines) in enumerate(charts.items()):
            card = page.locator("scalar-card").nth(index)
            expect(card.locator(".tag")).to_have_text(tag)
            expect(card.locator("tb-data-table-content-row")).to_contain_text(lines)

"""Small sites to play with."""

from rackgym.agents.contender import resolve
from rackgym.envs.report import Report
from rackgym.envs.setup import make_task
from rackgym.sim.core.streams import Episode

ENV = "datacenter-v0"
POOL = 'pools = [{ name = "p", nodes = 8, load = 0.85 }]\n'
MODEL = 'models = [{ name = "Llama-3.1-8B", replicas = 80 }]\n'


def begun(folder=None, scenario=None, number=0, slots=1, **options):
    """A recording task at its first decision. `scenario` is the text of a file."""
    if scenario is not None:
        options = {"feeder": "none", "scenario": folder / "site.toml"} | options
        options["scenario"].write_text(scenario)
    task = make_task(ENV, options, slots, record=True)
    task.reset(0, Episode("evaluate", 0, number))
    return task


def play(task, policy, slot=0):
    resolve(ENV, policy).build(task).play(task.all_slots[slot : slot + 1])
    return task


def series(task, slot=0):
    return Report(task, slot).tables()["series"]

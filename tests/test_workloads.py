"""A workload holds all that its files said."""

import copy
import pickle
import shutil

import pytest

from rackgym.agents.contender import resolve
from rackgym.envs.setup import EnvSetup
from rackgym.sim.core.streams import Episode
from tests.support import ROOT


def grid_files(folder):
    scenario = shutil.copy(ROOT / "sim" / "grid" / "random-hour.toml", folder)
    return "grid-v0", "ofo", {"scenario": scenario, "duration_s": 20}


def pipeline_files(folder):
    (folder / "weights.csv").write_text("llm_weight\n1\n2\n")
    (folder / "order.csv").write_text("0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n")
    files = {"weights": folder / "weights.csv", "schedule_file": folder / "order.csv"}
    shape = {"pp_size": 2, "num_microbatches": 2, "include_encoder": False}
    return "pipeline-v0", "csv", files | shape


def provision_files(folder):
    workflow = shutil.copy(next((ROOT / "examples").glob("provision*.toml")), folder)
    return "provision-v0", "marginal", {"workflow": workflow}


@pytest.mark.parametrize("write", [grid_files, pipeline_files, provision_files])
def test_pickled_setup_needs_no_file_and_copies_share_its_workload(write, tmp_path):
    env_id, policy, options = write(tmp_path)
    setup = EnvSetup.load(env_id, options)
    assert set(setup.files) == {str(path.resolve()) for path in tmp_path.iterdir()}
    tasks = [setup.task()]
    shutil.rmtree(tmp_path)
    tasks.append(pickle.loads(pickle.dumps(setup)).task())
    for task in tasks:
        task.reset(0, Episode("train", 0, 0))
        resolve(env_id, policy).build(task).play(task.all_slots)
    assert tasks[0].results(0) == tasks[1].results(0)
    assert copy.deepcopy(tasks[0]).simulator.workload is setup.workload

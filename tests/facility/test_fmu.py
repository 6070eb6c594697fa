"""Real FMUs, built by pythonfmu and run by FMPy."""

import math
import subprocess
import sys
import zipfile

import pytest

import rackgym
from rackgym.agents.threads import threads_for, using_threads
from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.sim.io.stored import write_json
from rackgym.training.config import plan_run
from rackgym.training.sweep import Sweep
from tests.facility.rig import ENV
from tests.support import ROOT, played

pytest.importorskip("fmpy")
pytest.importorskip("pythonfmu")

MAP = ROOT / "examples" / "facility_plant.toml"
WITH_EXADIGIT_NAMES = """
from pythonfmu import Fmi2Causality, Fmi2Slave, Real

HEAT = "simulator_1_datacenter_1_computeBlock_{}_cabinet_1_sources_Q_flow_total"
WEATHER = "simulator_1_centralEnergyPlant_1_coolingTowerLoop_1_sources_Towb"
CDU = "simulator[1].datacenter[1].computeBlock[{}].cdu[1].summary.T_{}_C"
PLANT = "simulator[1].centralEnergyPlant[1].{}Loop[1].summary.W_flow_{}_kW"

class Echo(Fmi2Slave):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.given = dict.fromkeys([WEATHER, *(HEAT.format(i) for i in range(1, 26))], 0.0)
        for name in self.given:
            self.register_variable(Real(
                name, causality=Fmi2Causality.input, getter=lambda name=name: self.given[name],
                setter=lambda value, name=name: self.given.update({name: value})))
        for loop, part in (("hotWater", "HTWP"), ("coolingTower", "CTWP"), ("coolingTower", "CT")):
            self.register_variable(Real(PLANT.format(loop, part), getter=lambda: 100.0))
        for i in range(1, 26):
            for side in ("prim_s", "prim_r", "sec_s", "sec_r"):
                name = WEATHER if side == "prim_s" else HEAT.format(i)
                echo = Real(CDU.format(i, side), getter=lambda name=name: self.given[name])
                self.register_variable(echo)

    def do_step(self, current_time, step_size):
        return current_time < 100
"""


def build(script, folder, *flags):
    command = [sys.executable, "-m", "pythonfmu", "build", "-f", script, "-d", folder, *flags]
    subprocess.run(command, check=True)
    return next(folder.glob("*.fmu"))


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return build(ROOT / "examples" / "facility_plant.py", tmp_path_factory.mktemp("toy"))


def test_it_steps_by_the_time_that_passed_and_sets_pue_cost_and_return(toy):
    options = {"workload": "peak", "duration": 70, "weather": 25, "price": 0.1}
    task = played(ENV, "fcfs", fmu=toy, fmu_map=MAP, **options)
    series, found = task.timeline(0).series, task.results(0)
    assert series["facility_supply_c"][3] == pytest.approx(26.3212056)
    assert series["facility_supply_c"][4] == pytest.approx(30 - 10 * math.exp(-70 / 60))
    assert series["rack_return_c"].isna().all()
    plant_kw = 0.04 * 26_475.165
    assert found["pue"] == pytest.approx(1 + plant_kw / 28_227.884)
    assert found["cost_usd"] == pytest.approx((28_227.884 + plant_kw) * 70 / 3600 * 0.1)
    assert found["return"] < played(ENV, "fcfs", **options).results(0)["return"]


def test_exadigit_s_names_are_the_default_and_a_failing_step_is_reported(tmp_path):
    (script := tmp_path / "echo_plant.py").write_text(WITH_EXADIGIT_NAMES)
    options = {"workload": "idle", "weather": 16.85, "fmu": build(script, tmp_path)}
    row = played(ENV, "fcfs", duration=30, **options).timeline(0).series.iloc[-1]
    assert row["plant_kw"] == 300
    assert row["facility_supply_c"] == pytest.approx(290)
    assert row["rack_return_c"] == pytest.approx(0.945 * 287_622.449 / 3)
    with pytest.raises(UserError, match=r"Echo\.fmu failed"):
        played(ENV, "fcfs", **options).results(0)


def test_what_is_missing_is_named(toy, tmp_path, monkeypatch):
    with pytest.raises(
        UserError, match=r"no real variable simulator_1_datacenter_1_computeBlock_1_"
    ):
        played(ENV, "fcfs", fmu=toy)
    with zipfile.ZipFile(toy) as whole, zipfile.ZipFile(tmp_path / "bare.fmu", "w") as bare:
        bare.writestr("modelDescription.xml", whole.read("modelDescription.xml"))
    with pytest.raises(UserError, match="has no binary for"):
        played(ENV, "fcfs", fmu=tmp_path / "bare.fmu", fmu_map=MAP)
    with pytest.raises(UserError, match="cannot be read as an FMU"):
        played(ENV, "fcfs", fmu=MAP)
    monkeypatch.setitem(sys.modules, "fmpy", None)
    with pytest.raises(UserError, match=r"pip install '\.\[fmu\]'"):
        played(ENV, "fcfs", fmu=toy)


WITH_A_FIXED_STEP = """
from pythonfmu import DefaultExperiment, Fmi2Causality, Fmi2Slave, Real

class Fixed(Fmi2Slave):
    default_experiment = DefaultExperiment(step_size=10)

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.heat = self.clock = 0.0
        self.register_variable(Real("heat", causality=Fmi2Causality.input))
        self.register_variable(Real("clock"))

    def do_step(self, current_time, step_size):
        self.clock = current_time + step_size
        return step_size == 10
"""
FIXED_MAP = """
inputs = [{ quantity = "heat_kw", variable = "heat" }]
outputs = [{ quantity = "plant_kw", variable = "clock" }]
"""


def test_an_fmu_that_cannot_vary_its_step_gets_its_own(tmp_path):
    (script := tmp_path / "fixed_plant.py").write_text(WITH_A_FIXED_STEP)
    (links := tmp_path / "links.toml").write_text(FIXED_MAP)
    fmu = build(script, tmp_path, "--no-variable-step")
    task = played(ENV, "fcfs", workload="idle", duration=34, fmu=fmu, fmu_map=links)
    means = [(10 * 10 + 5 * 20) / 15, (5 * 20 + 10 * 30) / 15, 40]
    assert task.timeline(0).series["plant_kw"].tolist() == pytest.approx(means)


def test_it_never_runs_in_threads(toy):
    with using_threads(4):
        assert [
            threads_for(make_task("facility-v0", each))
            for each in ({}, {"fmu": toy, "fmu_map": MAP})
        ] == [4, 1]


@pytest.mark.parametrize("place", ["env_options", "family", "train_with", "sweep"])
def test_a_folder_s_fmu_runs_only_when_it_is_named_again(place, rackgym_command, tmp_path):
    fmu, config = str(tmp_path / "my plant.fmu"), plan_run(ENV, "es", 0, {}, {})
    changes = {
        "family": {"family": [{"load": 0.5}, {"fmu": fmu}]},
        "train_with": {"agent_options": config.agent_options | {"train_with": f"fmu={fmu}"}},
    }
    config = config.replace(**changes.get(place, {"env_options": {"fmu": fmu}}))
    write_json(tmp_path / "config.json", config)
    Sweep(env=ENV, env_options={}, episodes=1, variants={"a": [config]}, command="").write(tmp_path)
    command = ("sweep" if place == "sweep" else "train", "--resume", tmp_path)
    assert f"only when you name it, as in --fmu '{fmu}'" in rackgym_command(*command)[2]
    both = rackgym_command(*command, "--fmu", fmu, "--fmu", "other.fmu")[2]
    assert "cannot take fmu=" in both and "other.fmu" in both
    assert "my plant.fmu" in (named := rackgym_command(*command, "--fmu", "my plant.fmu")[2])
    assert "No such file" in named  # So it went on to read it.
    with pytest.raises(UserError, match="only when you name it"):
        rackgym.train(resume=tmp_path)
    with pytest.raises(UserError, match="No such file"):
        rackgym.train(resume=tmp_path, fmu=[fmu] if place == "family" else fmu)

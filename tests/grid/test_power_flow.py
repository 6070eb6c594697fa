"""The power flow against OpenDSS and the published solution, and reading .dss files."""

import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.sim.grid.ieee13 import ieee13
from rackgym.sim.grid.readers import read_feeder
from rackgym.sim.io.inputs import recording_inputs
from rackgym.sim.physics.feeder import GROUND, Meter, bus_of
from rackgym.sim.physics.power_flow import Attachment, PowerFlow
from tests.support import played, reference, shared_file

SMALL_FEEDER = """
new circuit.small basekv=12.47 pu=1.02 mvasc3=200 mvasc1=210
new line.first bus1=sourcebus bus2=a length=3 units=km r1=0.3 x1=0.6 r0=0.7 x0=1.8
new transformer.reg phases=3 buses=[a b] kvs=[12.47 12.47] kvas=[9000 9000] xhl=0.5
new line.second bus1=b bus2=c length=6 units=km r1=0.4 x1=0.6 r0=0.8 x0=1.8
new line.third bus1=c bus2=d length=2 units=km r1=0.4 x1=0.6 r0=0.8 x0=1.8
new capacitor.bank bus1=c kv=12.47 kvar=300
new reactor.shunt bus1=b kv=12.47 kvar=50
new load.power bus1=c kv=12.47 kw=500 kvar=200 model=1
new load.impedance bus1=c.1 phases=1 kv=7.2 kw=200 kvar=50 model=2
new load.exponential bus1=d kv=12.47 conn=delta kw=400 kvar=150 model=4 cvrwatts=0.7 cvrvars=3
new load.current bus1=d.2.3 phases=1 conn=delta kv=12.47 kw=300 kvar=90 model=5 vminpu=0.9
new load.two bus1=d.1.3 phases=2 kv=12.47 kw=100 kvar=20 vlowpu=0.8
{}
set voltagebases=[12.47]
calcvoltagebases
"""


@pytest.fixture
def small_feeder(tmp_path):
    pytest.importorskip("opendssdirect")

    def write(more=""):
        path = tmp_path / "my feeder.dss"
        path.write_text(SMALL_FEEDER.format(more))
        return path

    return write


@cache
def shared_feeder(name):
    pytest.importorskip("opendssdirect")
    return read_feeder(shared_file("grid", name))


def solved(feeder, bus, kw, taps, source_pu):
    flow = PowerFlow(feeder, [Attachment(bus, 0.95)], [taps], source_pu)
    return dict(zip(feeder.meter_names, flow.voltages_pu(kw), strict=True))


@pytest.mark.parametrize("number", range(16))
def test_files_give_the_reference_voltages(number):
    case = reference("grid")["power_flow"][number]
    inputs = case["dc_bus"], case["dc_kw"], case["taps"], case["source_pu"]
    feeder = shared_feeder(case["feeder"])
    # The reference is to the ground even at bus 610 of IEEE 123, which is a delta.
    meters = [
        Meter(feeder.nodes[m.from_node], m.from_node, GROUND, m.rated_v / 3**0.5)
        if bus_of(m.name) == "610"
        else m
        for m in feeder.meters
    ]
    assert solved(replace(feeder, meters=meters), *inputs) == pytest.approx(case["v_pu"], abs=1e-5)


@pytest.mark.parametrize("number", range(12))
def test_embedded_feeder_gives_the_reference_voltages(number):
    case = reference("grid")["power_flow"][number]
    feeder = ieee13(standard="standard" in case["feeder"])
    taps = dict(zip(feeder.taps, case["taps"].values(), strict=True))
    expected = {node: pu for node, pu in case["v_pu"].items() if bus_of(node) != "sourcebus"}
    found = solved(feeder, case["dc_bus"], case["dc_kw"], taps, case["source_pu"])
    assert found == pytest.approx(expected, abs=1e-5)


def test_standard_feeder_gives_the_published_solution():
    published = {"632.1": 1.0210, "634.2": 1.0218, "646.3": 1.0134, "671.2": 1.0529}
    published |= {"675.1": 0.9835, "675.3": 0.9758, "611.3": 0.9738, "652.1": 0.9825}
    found = solved(ieee13(standard=True), "671", [0, 0, 0], {}, None)
    assert {node: found[node] for node in published} == pytest.approx(published, abs=2e-3)


def assert_agrees_with_opendss(feeder, path, bus, most_kw, regulators):
    """On random unbalanced loads, taps and source voltages. Returns the voltages seen."""
    dss = pytest.importorskip("opendssdirect").NewContext()
    dss.Basic.AllowChangeDir(False)
    run, generator, seen = dss.Text.Command, np.random.default_rng(0), []
    run(f'redirect "{path}"')
    run("set controlmode=off tolerance=1e-10 maxiterations=500")
    kv = feeder.three_phases(bus)[0].rated_v / 1000
    for phase in (1, 2, 3):
        run(f"new load.dc{phase} bus1={bus}.{phase} phases=1 kv={kv} kw=1 status=fixed")
    for _ in range(20):
        kw, source_pu = generator.uniform(0, most_kw, 3), generator.uniform(0.93, 1.08)
        taps = {name: int(generator.integers(-8, 17)) for name in regulators}
        run(f"vsource.source.pu={source_pu}")
        for name, tap in taps.items():
            run(f"edit transformer.{name} wdg=2 tap={1 + 0.00625 * tap}")
        for phase in (1, 2, 3):
            run(f"edit load.dc{phase} kw={kw[phase - 1]} pf=0.95")
        run("solve")
        assert dss.Solution.Converged()
        expected = dict(zip(dss.Circuit.AllNodeNames(), dss.Circuit.AllBusMagPu(), strict=True))
        found = solved(feeder, bus, kw, taps, source_pu)
        assert found == pytest.approx({node: expected[node] for node in found}, abs=1e-5)
        seen += found.values()
    return seen


def test_embedded_feeder_agrees_with_opendss_on_random_loads():
    path = shared_file("grid", "data/feeders/datacenter/ieee13/IEEE13Bus.dss")
    assert_agrees_with_opendss(ieee13(), path, "671", 2400, ieee13().taps)


@pytest.mark.parametrize(
    "more",
    [
        "",
        "set loadmult=1.5\nload.power.status=fixed",
        "new generator.off bus1=c kw=900 enabled=no",
        "new line.tie bus1=d bus2=e\nnew line.far bus1=e bus2=f\ncalcv\nopen line.tie 1",
    ],
)
def test_every_load_model_agrees_with_opendss_in_every_voltage_range(small_feeder, more):
    path = small_feeder(more)
    seen = assert_agrees_with_opendss(read_feeder(path), path, "d", 1500, ["reg"])
    assert 0.5 < min(seen) < 0.8
    assert max(seen) > 1.05


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("new generator.wind bus1=c kw=100", "generator.wind is not modelled"),
        ("new pvsystem.roof bus1=c kv=12.47", "pvsystem.roof is not modelled"),
        ("new storage.cell bus1=c kv=12.47", "storage.cell is not modelled"),
        ("new vsource.other bus1=d basekv=12.47", "vsource.other is not modelled"),
        ("new capcontrol.auto capacitor=bank element=line.first", "capcontrol.auto is not"),
        ("load.power.model=3", "load.power has model 3"),
        ("set year=8 %growth=9", "uses a setting that is not modelled"),
        ("new line.bad nonsense=3", "nonsense"),
        ("line.third.length=-2", "line.third has a negative resistance or length"),
        ("transformer.reg.%rs=[-2 -2]", "transformer.reg has a negative resistance"),
        ("load.power.kv=0", "does not converge"),
        ("vsource.source.pu=12.47", "is at 12.47 pu"),
        ("redirect absent.dss", "absent.dss"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(small_feeder, more, message):
    with pytest.raises(UserError, match=message) as caught:
        read_feeder(small_feeder(more))
    assert "\n" not in str(caught.value)


def test_file_without_base_voltages_or_circuit_is_refused(small_feeder):
    path = small_feeder()
    path.write_text(path.read_text().replace("calcvoltagebases", ""))
    with pytest.raises(UserError, match="no base voltage"):
        read_feeder(path)
    path.write_text("")
    with pytest.raises(UserError, match="circuit"):
        read_feeder(path)


def test_reports_in_a_file_are_not_left_behind(small_feeder, monkeypatch):
    path = small_feeder("calcv\nsolve\nshow voltages\nexport voltages")
    monkeypatch.chdir(path.parent)
    read_feeder(path)
    assert list(path.parent.iterdir()) == [path]


def test_files_that_a_script_names_are_declared_as_inputs(small_feeder):
    path = small_feeder('Redirect "more parts/outer.dss" ! redirect unused.dss')
    folder = path.parent / "more parts"
    folder.mkdir()
    needed = {
        folder / "outer.dss": "redirect inner.dss",
        folder / "inner.dss": "new loadshape.day npts=2 mult=(file=day.csv)",
        folder / "day.csv": "1\n2\n",
    }
    for file, text in (needed | {path.parent / "unused.dss": ""}).items():
        file.write_text(text)
    with recording_inputs() as inputs:
        read_feeder(path)
    assert set(inputs) == set(map(str, (path, *needed)))


def test_only_files_need_opendss(monkeypatch):
    monkeypatch.setitem(sys.modules, "opendssdirect", None)
    assert make_task("grid-v0", {}).simulator.feeder.name == "ieee13"
    with pytest.raises(UserError, match="'dss' extra"):
        make_task("grid-v0", {"feeder": "mine.dss"})


def test_ieee13_file_gives_the_results_of_the_embedded_feeder():
    path = shared_file("grid", "data/feeders/datacenter/ieee13/IEEE13Bus.dss")
    from_file, embedded = played("grid-v0", "none", feeder=path), played("grid-v0", "none")
    assert from_file.results(0) == pytest.approx(embedded.results(0), rel=1e-3)
    assert sorted(from_file.view(0).nodes) == sorted(reference("grid")["monitored_nodes"])


def test_built_in_scenario_moves_to_a_bus_of_another_feeder(small_feeder):
    options = {"feeder": small_feeder(), "duration_s": 30}
    with pytest.raises(UserError, match="give datacenter_bus"):
        make_task("grid-v0", options)
    options |= {"datacenter_bus": "C", "load_scale": 0.1}
    low, high = (played("grid-v0", "none", taps=f"Reg={tap}", **options) for tap in (4, 8))
    raised = high.results(0)["max_voltage_pu"] / low.results(0)["max_voltage_pu"]
    assert raised == pytest.approx(1.05 / 1.025, rel=2e-3)

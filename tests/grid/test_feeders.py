"""Users' feeders: how they are wired, whose voltage counts, and what the reader says of them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rackgym.envs.grid import report
from rackgym.envs.report import Outputs
from rackgym.envs.setup import make_task
from rackgym.sim.core.errors import UserError
from rackgym.sim.grid.readers import describe_feeder, read_feeder
from rackgym.sim.physics.feeder import bus_of
from rackgym.sim.physics.power_flow import Attachment, PowerFlow
from tests.support import played, shared_file

opendssdirect = pytest.importorskip("opendssdirect")

FEEDERS = Path(__file__).with_name("feeders")
SCENARIO = """
noise = false
duration_s = 3
datacenter_bus = "{bus}"
base_kw_per_phase = {kw}
models = [{{ name = "Llama-3.1-8B", replicas = 24 }}]
{more}
"""
TOWN = """
new circuit.town basekv=12.47 pu=1.02 bus1=src mvasc3=2000 mvasc1=2100
new line.a bus1=src bus2=b1 r1=0.2 x1=0.4 r0=0.5 x0=1.2 length=2 units=km
new load.town bus1=b1.1 phases=1 kv=7.2 kw=500 pf=0.95
{}
set voltagebases=[12.47 4.16 0.48 0.24 0.208]
calcvoltagebases
"""
STEP_DOWN = "new transformer.x buses=[b1 {}] conns=[{}] kvs=[12.47 4.16] kvas=[3000 3000] xhl=5\n"
LINE = "new line.b bus1=d bus2=dc r1=0.2 x1=0.3 r0=0.6 x0=1.1 length=1 units=km\n"
DELTA_LOAD = "new load.l bus1=dc.3.1 phases=1 conn=delta kv=4.16 kw=200\n"
DELTA = STEP_DOWN.format("d", "delta delta") + LINE + DELTA_LOAD
WYE = STEP_DOWN.format("d", "delta wye") + LINE + DELTA_LOAD
OWN_NEUTRAL = STEP_DOWN.format("d.1.2.3.4", "delta wye") + DELTA_LOAD
EARTHING = "new reactor.n phases=1 bus1=d.4 bus2=d.0 r={} x={}\n"
ONE_PHASE = "new transformer.{} phases=1 buses=[{}] kvs=[{}] kvas=[{kva} {kva}] xhl=2\n"
CENTRE_TAP = (
    "new transformer.{} phases=1 windings=3 buses=[{}] kvs=[{} .12 .12] xhl=2 xht=2 xlt=1.4\n"
)
TO_GROUND, TO_NEUTRAL, LINE_TO_LINE = "1.0 2.0 3.0", "1.4 2.4 3.4", "1.2 2.3 3.1"
# The circuit below b1, and for some buses the kV and the pairs of nodes that a utility measures.
WIRINGS = {
    "line-to-line load on a wye": (WYE, {"dc": (4.16, TO_GROUND)}),
    "delta": (DELTA, {"dc": (4.16, LINE_TO_LINE), "b1": (12.47, TO_GROUND)}),
    "delta with a grounded capacitor bank": (
        DELTA + "new capacitor.c bus1=dc kv=4.16 kvar=900",
        {"dc": (4.16, LINE_TO_LINE)},
    ),
    "open wye, open delta": (
        ONE_PHASE.format("p", "b1.1.0 d.1.2", "7.2 4.16", kva=2000)
        + ONE_PHASE.format("q", "b1.2.0 d.2.3", "7.2 4.16", kva=2000)
        + LINE
        + DELTA_LOAD,
        {"dc": (4.16, LINE_TO_LINE)},
    ),
    "open-delta regulators": (
        DELTA.replace("bus1=d ", "bus1=r ")
        + ONE_PHASE.format("p", "d.1.2 r.1.2", "4.16 4.16", kva=2000)
        + ONE_PHASE.format("q", "d.3.2 r.3.2", "4.16 4.16", kva=2000)
        + "new line.common phases=1 bus1=d.2 bus2=r.2 switch=yes\n"
        + "transformer.p.taps=[1 1.1]\ntransformer.q.taps=[0.9 1]",
        {"dc": (4.16, LINE_TO_LINE), "r": (4.16, LINE_TO_LINE)},
    ),
    "ungrounded wye": (
        OWN_NEUTRAL + LINE,
        {"dc": (4.16, LINE_TO_LINE), "d": (4.16, LINE_TO_LINE)},
    ),
    "resistance-grounded wye": (
        OWN_NEUTRAL + LINE + EARTHING.format(240, 0),
        {"dc": (4.16, LINE_TO_LINE)},
    ),
    "reactance-grounded wye": (
        OWN_NEUTRAL + LINE + EARTHING.format(0, 0.3),
        {"dc": (4.16, TO_GROUND)},
    ),
    "four wires, balanced until the datacenter comes": (
        STEP_DOWN.format("d.1.2.3.4", "delta wye")
        + "disable load.town\nnew line.b phases=4 bus1=d.1.2.3.4 bus2=dc.1.2.3.4 r1=.2 r0=.6\n"
        + EARTHING.format(5, 0),
        {"dc": (4.16, TO_NEUTRAL)},
    ),
    "load with a floating star point": (
        WYE + "new load.star bus1=dc.1.2.3.4 kv=4.16 kw=300 model=2",
        {"dc": (4.16, TO_GROUND)},
    ),
    "grounded wye below a delta": (
        DELTA.replace("bus2=dc", "bus2=e").replace("dc.3.1", "e.3.1")
        + "new transformer.y buses=[e dc] conns=[delta wye] kvs=[4.16 .48] kvas=[2000 2000]",
        {"dc": (0.48, TO_GROUND), "e": (4.16, LINE_TO_LINE)},
    ),
    "wye-wye below a delta": (
        DELTA.replace("bus2=dc", "bus2=e").replace("dc.3.1", "e.3.1")
        + "new transformer.y buses=[e dc] conns=[wye wye] kvs=[4.16 .48] kvas=[2000 2000]",
        {"dc": (0.48, LINE_TO_LINE)},
    ),
    "corner that OpenDSS gives the wrong base": (
        DELTA + "new reactor.g phases=1 bus1=d.2 r=0.01 x=0",
        {"dc": (4.16, LINE_TO_LINE)},
    ),
    "corner on node 0": (
        STEP_DOWN.format("dc.1.0.3", "delta delta") + DELTA_LOAD,
        {"dc": (4.16, "1.0 0.3 3.1")},
    ),
    "high leg": (
        CENTRE_TAP.format("p", "b1.1.0 dc.1.0 dc.0.2", 7.2)
        + ONE_PHASE.format("q", "b1.2.0 dc.2.3", "7.2 .24", kva=1000)
        + "new load.lights bus1=dc.1 phases=1 kv=.12 kw=20",
        {"dc": (0.24, LINE_TO_LINE)},
    ),
    "single-phase taps": (
        DELTA
        + "new line.two phases=2 bus1=dc.3.1 bus2=two.3.1\n"
        + "new line.one phases=1 bus1=b1.2 bus2=one.2\n"
        + ONE_PHASE.format("p", "two.3.1 pump.1.2", "4.16 .48", kva=50)
        + CENTRE_TAP.format("q", "two.3.1 home.1.0 home.0.2", 4.16)
        + "new load.pump bus1=pump.1.2 phases=1 kv=.48 kw=30\n"
        + "new load.home bus1=home.1 phases=1 kv=.12 kw=30",
        {
            "dc": (4.16, LINE_TO_LINE),
            "two": (4.16, "3.1"),
            "one": (12.47, "2.0"),
            "pump": (0.48, "1.2"),
            "home": (0.208, "1.0 2.0"),
        },
    ),
    "ungrounded source": (
        "disable load.town\nedit vsource.source r1=.02 x1=.08 r0=1e6 x0=1e6\n"
        + "new line.b bus1=b1 bus2=dc",
        {"dc": (12.47, LINE_TO_LINE)},
    ),
    "strong source with a weak zero sequence": (
        "edit vsource.source mvasc3=1e6 mvasc1=2100\nnew line.b bus1=src bus2=dc switch=yes",
        {"dc": (12.47, TO_GROUND)},
    ),
}


@pytest.fixture
def town(tmp_path):
    def write(more):
        (tmp_path / "town.dss").write_text(TOWN.format(more))
        return tmp_path / "town.dss"

    return write


@pytest.fixture
def play(tmp_path):
    def run(feeder, bus="dc", kw=10, more="", **options):
        (tmp_path / "site.toml").write_text(SCENARIO.format(bus=bus, kw=kw, more=more))
        return played("grid-v0", "none", feeder=feeder, scenario=tmp_path / "site.toml", **options)

    return run


def opendss_pu(path, site, site_kw, measured):
    """By bus, with a load across each measured pair of the bus `site`."""
    opendssdirect.Basic.AllowChangeDir(False)
    dss = opendssdirect.NewContext()
    dss.Text.Command(f'redirect "{path}"')
    dss.Text.Commands(["solve", "set controlmode=off tolerance=1e-9 maxiterations=500"])
    rated_kv = {
        bus: kv / 3**0.5 if pairs[-1] in "04" else kv for bus, (kv, pairs) in measured.items()
    }
    for number, (pair, kw) in enumerate(zip(measured[site][1].split(), site_kw, strict=True)):
        rating = f"kv={rated_kv[site]} kw={kw} pf=0.95"
        dss.Text.Command(f"new load.site{number} phases=1 bus1={site}.{pair} {rating}")
    dss.Text.Command("solve")
    assert dss.Solution.Converged()
    phasors = np.array(dss.Circuit.AllBusVolts()).view(complex) / 1000
    kv = dict(zip(dss.Circuit.AllNodeNames(), phasors, strict=True))
    return {
        bus: [
            abs(kv.get(f"{bus}.{pair[0]}", 0) - kv.get(f"{bus}.{pair[2]}", 0)) / rated_kv[bus]
            for pair in pairs.split()
        ]
        for bus, (_, pairs) in measured.items()
    }


def assert_matches_opendss(path, site, site_kw, measured):
    feeder = read_feeder(path)
    voltages = PowerFlow(feeder, [Attachment(site, 0.95)]).voltages_pu(site_kw)
    for bus, expected in opendss_pu(path, site, site_kw, measured).items():
        found = voltages[[bus_of(name) == bus for name in feeder.meter_names]]
        assert found == pytest.approx(expected, abs=1e-5), bus


@pytest.mark.parametrize("name", WIRINGS)
def test_a_bus_is_connected_and_judged_as_it_is_wired(town, name):
    circuit, measured = WIRINGS[name]
    assert_matches_opendss(town(circuit), "dc", [300, 100, 200], measured)


@pytest.mark.parametrize("site_kw", [(0, 0, 0), (150, 150, 150), (700, 200, 450)])
def test_ieee37_matches_opendss_line_to_line(site_kw):
    path = shared_file("faults", "data", "ieee37", "ieee37.dss")
    measured = dict.fromkeys(read_feeder(path).buses, (4.8, LINE_TO_LINE))
    measured |= {"775": (0.48, LINE_TO_LINE), "sourcebus": (230, TO_GROUND)}
    assert len(measured) == 39
    assert_matches_opendss(path, "701", site_kw, measured)


def test_published_open_delta_matches_opendss():
    path = shared_file("faults", "data", "4Bus-OYOD-Bal.DSS")
    measured = {"n2": (12.47, TO_GROUND), "n3": (4.16, LINE_TO_LINE), "n4": (4.16, LINE_TO_LINE)}
    assert_matches_opendss(path, "n4", [30, 10, 20], measured)
    assert "defines 2 circuits" in "".join(describe_feeder(path))


@pytest.mark.parametrize(("name", "lowest_pu"), [("three_wire", 1.008), ("corner_grounded", 1.011)])
def test_an_episode_on_a_delta_has_no_false_violation(play, name, lowest_pu):
    results = play(FEEDERS / f"{name}.dss").results(0)
    assert results["min_voltage_pu"] == pytest.approx(lowest_pu, abs=5e-4)
    assert results["violation_pu_s"] == 0


def test_outputs_name_the_pairs_of_a_delta(play):
    task = play(FEEDERS / "three_wire.dss")
    assert task.view(0).nodes[-4:] == ["d1.3.1", "dc.1.2", "dc.2.3", "dc.3.1"]
    assert "dc.3.1" in report.tables(task, 0, Outputs())["voltages"]
    assert "The datacenter is connected in delta." in task.workload.describe()
    assert "line to line at 2 buses (d1, dc)" in task.workload.describe()[-1]
    labels = report.draw(task, 0).axes[0].get_legend_handles_labels()[1]
    assert labels[:6] == [f"phase {each}" for each in ("A", "B", "C", "AB", "BC", "CA")]


def test_a_regulated_bus_with_a_customer_is_monitored(play):
    results = play(FEEDERS / "regulated.dss", kw=900).results(0)
    assert results["min_voltage_pu"] == pytest.approx(0.940, abs=5e-4)
    assert results["violation_pu_s"] == pytest.approx(0.090, abs=5e-4)


def test_every_kind_of_customer_makes_a_bus_count(play, town):
    def buses(*arguments, **options):
        return set(map(bus_of, play(*arguments, **options).view(0).nodes))

    path = town(WYE + "new regcontrol.r transformer=x winding=2 vreg=120 ptratio=20")
    assert buses(path) == {"b1", "dc"}
    assert buses(path, bus="src") == {"src", "b1", "dc"}
    assert buses(path, more='pv = [{ bus = "d", peak_kw_per_phase = 1 }]') == {"b1", "d", "dc"}
    assert "rg60" in buses("ieee13", bus="rg60")
    assert buses(path, more='unmonitored = ["src", "d"]', datacenter_bus="d") == {"b1", "d", "dc"}
    lines = play(path, more='unmonitored = ["src", "b1"]').workload.describe()
    assert "The scenario leaves the customers of 1 bus (b1) unmonitored." in lines


def test_a_bus_with_a_wrong_base_is_named_and_never_judged(play):
    path = FEEDERS / "wrong_base.dss"
    with pytest.raises(
        UserError, match=r"bus lv is supplied at 240 V, but its base is 139 V.*0\.41"
    ):
        play(path)
    assert "1 bus (lv) cannot be monitored" in describe_feeder(path)[-1]
    assert play(path, more='unmonitored = ["lv"]').results(0)["violation_pu_s"] == 0


def test_a_feeder_needs_no_loads(play):
    assert play(FEEDERS / "no_loads.dss").results(0)["min_voltage_pu"] == pytest.approx(1.04, 1e-3)


def test_the_folder_in_which_opendss_was_imported_plays_no_part(tmp_path):
    for folder, name in (("first", "regulated"), ("second", "three_wire")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "main.dss").write_text("redirect part.dss")
        (tmp_path / folder / "part.dss").write_text((FEEDERS / f"{name}.dss").read_text())
    script = """
import os, pathlib, opendssdirect
from rackgym.sim.grid.readers import read_feeder
os.chdir("../second")
print("d1" in read_feeder(pathlib.Path("main.dss")).buses, pathlib.Path.cwd().name)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "first")
    assert printed.split() == [b"True", b"second"]


def test_a_delta_needs_no_path_to_the_ground(play, town):
    afloat = DELTA + "edit line.b c1=0 c0=0\n"
    expected = play(town(afloat), kw=200).view(0).voltages_pu
    found = play(town(afloat + "transformer.x.ppm=0"), kw=200).view(0).voltages_pu
    assert found == pytest.approx(expected, abs=1e-5)


def test_a_script_never_runs_a_file_of_the_working_folder(town, monkeypatch):
    monkeypatch.chdir(FEEDERS)
    with pytest.raises(UserError, match=r"runs regulated\.dss, which is in the working folder"):
        read_feeder(town("redirect regulated.dss"))


@pytest.mark.parametrize(
    ("more", "note"),
    [
        ("new generator.g bus1=dc enabled=no", "left out: 1 disabled element (generator.g)"),
        ("new fuse.f monitoredobj=line.b ratedcurrent=900", "protective device (fuse.f)"),
        ("new regcontrol.r transformer=x winding=2 ptratio=35", "1 regulator control (r)"),
        ("new line.far bus1=e bus2=f", "not judged: 6 nodes (e.1, e.2, e.3, f.1, f.2, f.3)"),
        ("new load.lost bus1=e kw=5", "without a supply: 1 load (lost)"),
        ("load.l.daily=default", "not followed by 1 load (l)"),
        ("new load.y bus1=dc kv=4.16 kw=90 model=2", "line-to-line bus: 1 load (y)"),
        ("new load.slip bus1=b1.2 phases=1 kv=12.47", "another power: 1 load (slip)"),
        ("new reactor.g phases=1 bus1=d.2 r=0.01 x=0", "OpenDSS chose fits 2 buses (d, dc)"),
        ("transformer.x.kvs=[12.47 4.36]", "off the base voltage at 2 buses (d, dc)"),
        ("set loadmult=0.5", "by 0.5"),
    ],
)
def test_what_the_reader_drops_or_assumes_is_described(town, more, note):
    assert note not in "".join(describe_feeder(town(DELTA)))
    path = town(DELTA + more)
    assert note in "".join(describe_feeder(path))
    options = {"feeder": path, "datacenter_bus": "dc"}
    assert note in "".join(make_task("grid-v0", options).workload.describe())

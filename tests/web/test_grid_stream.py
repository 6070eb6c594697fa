import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

import numpy as np
import pytest

from rackgym.agents.contender import pretrained_files
from rackgym.envs.grid import live
from rackgym.sim.core.errors import UserError
from rackgym.web import grid, grid_catalog, grid_runs
from tests.support import ROOT, played, shared_file
from tests.web.rig import serving, wait_until

REQUEST = {
    "targetBus": 9,
    "topology": "ieee13",
    "numBuses": 13,
    "modelLabel": "Llama-3.1-8B",
    "numGpus": 1,
    "maxNumSeqs": 128,
    "numReplicas": 1,
    "substationVoltage": 1.05,
    "sampleInterval": 1,
    "durationS": 60,
}


def rows_of(server, **changes):
    *rows, ending = server.stream_of(REQUEST | changes)
    assert ending == {"done": True}
    return rows


def running(server):
    return server.get("/api/grid").json()["streams"]["running"]


@pytest.mark.parametrize("mode", ["ofo", "ppo"])
def test_batch_size_and_then_power_come_to_differ(server, rackgym_command, mode):
    idle, active = rows_of(server, controlMode="baseline"), rows_of(server, controlMode=mode)
    assert [row["time"] for row in idle] == [row["time"] for row in active] == list(range(60))
    assert all(row["batch_size_by_model"] == {"Llama-3.1-8B": 128} for row in idle)
    first = next(t for t in range(60) if idle[t]["batch_by_model"] != active[t]["batch_by_model"])
    assert idle[:first] == active[:first]
    assert any(
        round(idle[t]["gpu_power_kW"], 2) != round(active[t]["gpu_power_kW"], 2) for t in range(60)
    )
    assert rows_of(server, ofoEnabled=True, ppoEnabled=mode == "ppo") == active
    host = f"ws://127.0.0.1:{server.port}"
    status, printed, _ = rackgym_command("check-loop", "--host", host, "--mode", mode)
    assert (status, printed.splitlines()[-1][:17]) == (0, "PASS: both differ")


def test_a_row(server):
    changes = {"modelLabel": "Llama-3.1-70B", "numGpus": 4, "numReplicas": 30, "targetBus": 6}
    rows = rows_of(server, **changes, sampleInterval=25)
    assert [row["time"] for row in rows] == [0, 25, 50]
    for row in rows:
        kw, voltages = row["gpu_power_kW"], row["voltages"]
        assert (row["active_gpus"], row["gpu_power_raw_kW"]) == (120, pytest.approx(120 * 0.5458))
        assert [row["gpu_power_W"], row["total_load_kW"], row["gpu_reactive_kVAR"]] == (
            pytest.approx([1000 * kw, kw, 0.329 * kw])
        )
        assert (len(voltages), voltages[0]) == (13, pytest.approx(1.05, abs=1e-3))
        assert row["target_bus_voltage"] == voltages[5]
        assert (row["min_voltage"], row["max_voltage"]) == (min(voltages), max(voltages))
    assert rows == rows_of(server, **changes)[::25]


def test_defaults_and_a_batch_size_off_the_ladder(server):
    *rows, _ = server.stream_of(b'{"maxNumSeqs": 96, "numReplicas": 0}')
    assert (len(rows), rows[-1]["batch_size_by_model"]) == (300, {"Llama-3.1-8B": 96})
    assert np.mean([row["gpu_power_kW"] for row in rows]) == pytest.approx(20.3, abs=1)


def test_tap_schedule_moves_the_voltage_twice(server):
    rows = rows_of(server, controlMode="tap_schedule", durationS=220)
    changes = np.diff([row["max_monitored_voltage"] for row in rows])
    assert np.flatnonzero(abs(changes) > 0.004).tolist() == [75, 200]


def test_a_named_scenario_is_the_episode_that_evaluate_plays(server):
    request = {"scenario": "random-hour", "controlMode": "ppo", "episode": 1, "durationS": 200}
    *_, ending = server.stream_of(request | {"withMetrics": True, "sampleInterval": 150})
    assert ending["metrics"] == pytest.approx(
        played("grid-v0", "ppo", 2, duration_s=200).results(1)
    )


@pytest.mark.parametrize("interval", [1, 7])
def test_columns_hold_what_the_rows_hold(server, interval):
    request = {"scenario": "random-hour", "controlMode": "ofo", "sampleInterval": interval}
    rows = rows_of(server, **request, durationS=300)
    blocks = rows_of(server, **request, durationS=300, columns=True)
    assert (len(blocks), len(blocks[0])) == (2, 7)
    for name in blocks[0].keys() - {"batch_size_by_model"}:
        assert [value for each in blocks for value in each[name]] == [row[name] for row in rows]
    for model in rows[0]["batch_size_by_model"]:
        sizes = [size for each in blocks for size in each["batch_size_by_model"][model]]
        assert sizes == [row["batch_size_by_model"][model] for row in rows]


def test_the_ticks_before_a_failure_are_sent(server, monkeypatch):
    def play_and_fail(task, choose, play=live.play):
        yield from islice(play(task, choose), 20)
        raise UserError("it collapsed")

    monkeypatch.setattr(live, "play", play_and_fail)
    *rows, ending = server.stream_of({})
    assert ([row["time"] for row in rows], ending) == (list(range(20)), {"error": "it collapsed"})


def test_every_offered_controller_runs_and_one_model_opens_on_a_case_to_fix(tmp_path):
    folder = shared_file("grid", "data", "feeders", "datacenter", "ieee34", "IEEE34Bus.dss").parent
    feeders = [f"ieee{n}={folder}/../ieee{n}/IEEE{n}Bus.dss" for n in (34, 123)]
    with serving(tmp_path, feeder=feeders) as server:
        offer = server.get("/api/grid").json()
        assert offer["learned_modes"] == list(pretrained_files("grid-v0"))
        has_taps = ["tap_schedule" in feeder["control_modes"] for feeder in offer["feeders"]]
        assert has_taps == [True, True, False]
        for feeder in offer["feeders"]:
            case, buses = feeder["one_model"], [bus["name"] for bus in feeder["buses"]]
            request = {
                "topology": feeder["name"],
                "targetBus": buses.index(case["bus"]) + 1,
                "numReplicas": case["replicas"],
                "substationVoltage": case["source_pu"],
                "withMetrics": True,
                "columns": True,
            }
            violations = {
                mode: server.stream_of(request | {"controlMode": mode})[-1]["metrics"][
                    "violation_pu_s"
                ]
                for mode in feeder["control_modes"]
            }
            assert violations["ofo-tuned"] < violations["baseline"] / 5, violations


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ("not json", "not valid JSON"),
        ({"targetBus": 14}, "targetBus must be from 1 to 13"),
        ({"targetBus": 8}, "bus 611 of ieee13 lacks a phase"),
        ({"controlMode": "pid"}, "unknown controlMode 'pid'"),
        ({"controlMode": "examples/grid_policy.py:Thermostat"}, "unknown controlMode"),
        ({"topology": "feeder.dss"}, "unknown topology"),
        ({"scenario": "examples/grid_own_models.toml"}, "unknown scenario"),
        ({"modelLabel": "GPT"}, "unknown modelLabel"),
        ({"numGpus": 2}, "takes numGpus 1"),
        ({"durationS": 10**9}, "durationS"),
        ({"sampleInterval": 0}, "sampleInterval"),
        ({"numReplicas": 10**6}, "at bus 634; lower the load or"),
    ],
)
def test_a_bad_request_gets_one_error(server, request_, words):
    (message,) = server.stream_of(request_)
    assert list(message) == ["error"]
    assert words in message["error"]


def test_twenty_streams_at_once_get_the_rows_that_they_get_alone(server):
    modes = ["baseline", "ofo", "ppo", "rule"] * 5
    requests = [
        {"controlMode": mode, "numReplicas": 1 + 30 * index} for index, mode in enumerate(modes)
    ]
    alone = [rows_of(server, **request) for request in requests]
    with ThreadPoolExecutor(20) as pool:
        together = pool.map(lambda request: rows_of(server, **request, speed=60), requests)
        assert list(together) == alone


def test_rows_come_as_they_are_computed_and_leaving_stops_the_run(server, monkeypatch):
    computed, play = [], live.play
    monkeypatch.setattr(live, "play", lambda *both: (computed.append(1) or t for t in play(*both)))
    with server.websocket(close_timeout=0) as socket:
        socket.send(json.dumps({"durationS": 86_400, "sampleInterval": 86_400, "ppoEnabled": True}))
        assert json.loads(socket.recv())["time"] == 0
        assert running(server) == 1
    wait_until(lambda: running(server) == 0)
    assert len(computed) < 86_400


def test_streams_beyond_the_limit_are_refused_until_one_leaves(server, monkeypatch):
    monkeypatch.setattr(grid, "MAX_STREAMS", 2)
    with ExitStack() as open_sockets:
        for _ in range(2):
            socket = open_sockets.enter_context(server.websocket())
            socket.send('{"speed": 1}')
            socket.recv()
        assert "at most 2 streams" in server.stream_of({})[0]["error"]
    wait_until(lambda: running(server) == 0)
    assert len(rows_of(server)) == 60


def test_feeders_scenarios_and_policies_named_at_the_start(tmp_path, monkeypatch):
    feeder = shared_file("grid", "data", "feeders", "datacenter", "ieee34", "IEEE34Bus.dss")
    with serving(
        tmp_path,
        feeder=[f"ieee34={feeder}"],
        scenario=[f"site={ROOT}/examples/grid_ieee34.toml"],
        policy=[f"mine={ROOT}/examples/grid_policy.py:Thermostat"],
    ) as server:
        built_in, added = server.get("/api/grid").json()["feeders"]
        assert (added["scenarios"], "site" in built_in["scenarios"]) == (["site"], False)
        rows = rows_of(server, topology="ieee34", scenario="site", controlMode="mine")
        assert len(rows[0]["voltages"]) == len(added["buses"]) > 30
        assert rows[0]["batch_by_model"] != rows[-1]["batch_by_model"]
        assert len(rows_of(server, topology="ieee34")) == 60
        monkeypatch.setattr(grid_catalog, "MAX_NODE_SECONDS", 1000)
        (message,) = server.stream_of({"topology": "ieee34"})
        assert "durationS must be at most 10 on ieee34" in message["error"]


def test_a_delta_feeder_is_offered_and_streamed_line_to_line():
    pytest.importorskip("opendssdirect")
    catalog = grid_catalog.Catalog({"delta": ROOT / "tests/grid/feeders/three_wire.dss"}, {}, {})
    buses = catalog.offer["feeders"][1]["buses"]
    assert buses[3] == {"name": "dc", "has_three_phases": True}
    request = grid_runs.StreamRequest(
        topology="delta", targetBus=4, substationVoltage=1.02, durationS=1
    )
    (((_, row),),) = grid_runs.Run(catalog, request).stretches()
    assert row["target_bus_voltage"] == row["min_voltage"] == pytest.approx(1.008, abs=1e-3)

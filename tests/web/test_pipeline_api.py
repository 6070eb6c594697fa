import json
import socket
import threading

import pytest

from rackgym.agents.contender import pretrained_files
from rackgym.sim.core.errors import UserError
from rackgym.sim.pipeline import documents, study
from tests.support import ROOT, played, reference
from tests.web.rig import refusal, serving, wait_until

NO_NOISE = {kind: {"variance": 0} for kind in ("VF", "VB", "GF", "GB")}


def test_reference_requests_without_noise_give_their_makespans(server):
    offer = server.get("/api/schedulers").json()
    kinds = {each["name"]: each["op_types"] for each in offer["schedulers"]}
    checked = 0
    for case in reference("pipeline")["simulate"]:
        request = case["request"]
        specs = offer["duration_specs"] | request.get("duration_specs", {})
        used = kinds[request.get("scheduler", "UnifiedBigMacVPP")]
        if not any(specs[kind]["variance"] for kind in used):
            summary = server.post("/api/simulate", json=request).json()["simulation"]["summary"]
            assert summary["makespan"] == pytest.approx(case["expect"]["makespan"], abs=1e-6)
            checked += 1
    assert checked > 40


def test_reference_weights_and_comparisons(server):
    for case in reference("pipeline")["weighted"]:
        request = {name: value for name, value in case.items() if name != "expect"}
        reply = server.post("/api/simulate", json=request | {"duration_specs": NO_NOISE}).json()
        makespan = reply["simulation"]["summary"]["makespan"]
        assert makespan == pytest.approx(case["expect"]["makespan"], abs=1e-6)
    cases = [case for case in reference("pipeline")["compare"] if case["zero_variance"]]
    assert len(cases) == 7
    for case in cases:
        found = server.post("/api/compare", json=case["request"]).json()["comparison"]
        assert found["workload"].items() > case["request"]["workload"].items()
        for name in ("makespan_a", "makespan_b", "makespan_delta", "speedup_a_over_b"):
            assert found[name] == pytest.approx(case["expect"][name], abs=1e-6)


def test_an_empty_body_means_the_defaults(server):
    response = server.post("/api/simulate")
    reply = response.json()
    assert response.headers["cache-control"] == "no-store"
    assert list(reply) == ["chrome_trace", "perfetto_trace", "simulation"]
    assert response.text == json.dumps(reply, sort_keys=True, separators=(",", ":"))
    expected = {"scheduler": "UnifiedBigMacVPP", "pp_size": 4, "seed": 7, "op_count": 160}
    assert reply["simulation"]["metadata"].items() > expected.items()
    slices = [event for event in reply["perfetto_trace"]["traceEvents"] if event["ph"] == "X"]
    assert (len(slices), slices[0]["name"]) == (160, "rank0/VF/chunk_a/mb0")


@pytest.mark.parametrize(("seed", "different"), [(None, 2), ("", 2), ("5", 1)])
def test_only_an_unseeded_request_draws_anew(server, seed, different):
    replies = [server.post("/api/simulate", json={"seed": seed}).json() for _ in range(2)]
    assert len({reply["simulation"]["summary"]["makespan"] for reply in replies}) == different


def test_a_workload_may_be_at_the_top_level_or_sent_back(server):
    pair = {"scheduler_a": "BigMac", "scheduler_b": "Sandwich"}
    flat = server.post("/api/compare", json=pair | {"pp_size": 2, "include_encoder": "yes"}).json()
    assert list(flat) == ["comparison", "result_a", "result_b"]
    assert flat["result_b"]["metadata"]["pp_size"] == 2
    nested = pair | {"workload": flat["comparison"]["workload"]}
    assert server.post("/api/compare", json=nested).json() == flat


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("simulate", "{", "not valid JSON"),
        ("simulate", "[" * 100_000, "not valid JSON"),
        ("simulate", "[]", "must be a JSON object"),
        ("simulate", " " * 2**20 + "{}", "limit of 1 MiB"),
        ("simulate", '{"pp_size": 0}', "pp_size=0"),
        ("simulate", '{"ppsize": 2}', "did you mean 'pp_size'"),
        ("simulate", '{"scheduler": "Gpipe"}', "did you mean 'GPipe'"),
        ("simulate", '{"num_microbatches": 7}', "a multiple of pp_size"),
        ("simulate", '{"num_microbatches": 4096}', "limit is 32,768"),
        ("simulate", '{"duration_specs": {"F": {"mean": NaN}}}', "finite"),
        ("compare", '{"scheduler_a": "GPipe"}', "scheduler_b"),
        ("compare", '{"scheduler_a": "GPipe", "scheduler_b": "BigMac"}', "include_encoder"),
        ("compare", '{"workload": 3}', "workload must be"),
        ("pipeline", '{"policy": "examples/pipeline_policy.py:LongestFirst"}', "unknown policy"),
        ("pipeline", '{"policy": "GPipe", "options": {"weights": "a.csv"}}', "may not set weights"),
        ("pipeline", '{"policy": "GPipe", "options": {"schedule_file": "a"}}', "may not set"),
        ("pipeline", '{"policy": "greedy", "options": {"num_microbatches": 8192}}', "32,768"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_requests_name_their_cause(server, path, body, words):
    assert words in refusal(server.post(f"/api/{path}", content=body))


def test_every_policy_on_the_page_plays_the_episode_that_evaluate_plays(tmp_path):
    mine = f"{ROOT}/examples/pipeline_policy.py:LongestFirst"
    with serving(tmp_path, pipeline_policy=[f"mine={mine}"]) as server:
        offered = {p["name"]: p["needs"] for p in server.get("/api/pipeline").json()["policies"]}
        assert offered.keys() > {"mine", "greedy", "ZB-V", *pretrained_files("pipeline-v0")}
        for name, needs in offered.items():
            options = {
                option: value for option, value in (needs or {}).items() if value is not None
            }
            body = {"policy": name, "episode": 1, "options": options}
            reply = server.post("/api/pipeline", json=body).json()
            expected = played("pipeline-v0", mine if name == "mine" else name, 2, **options)
            assert reply["metrics"] == expected.results(1)
            last_end = max(op["end_time"] for op in reply["simulation"]["ops"])
            assert last_end == pytest.approx(reply["metrics"]["makespan"])


def test_a_body_of_unstated_length_is_limited_too(server):
    chunks = (b" " * 2**16 for _ in range(17))
    assert "limit of 1 MiB" in refusal(server.post("/api/simulate", content=chunks))


def test_unknown_path(server):
    assert refusal(server.post("/api/nothing"), 404)


def test_the_environment_caps_microbatches(tmp_path, monkeypatch):
    monkeypatch.setenv("PP_SIMULATOR_MAX_MICROBATCHES", "8")
    with serving(tmp_path) as capped:
        assert capped.get("/api/schedulers").json()["limits"]["max_microbatches"] == 8
        assert capped.post("/api/simulate").is_success
        assert "at most 8" in refusal(capped.post("/api/simulate", json={"num_microbatches": 12}))
    monkeypatch.setenv("PP_SIMULATOR_MAX_MICROBATCHES", "0")
    with pytest.raises(UserError, match="PP_SIMULATOR_MAX_MICROBATCHES"), serving(tmp_path):
        pass


def test_a_slow_simulation_blocks_no_one_and_stops_when_its_client_leaves(tmp_path, monkeypatch):
    started, may_end, traced = threading.Event(), threading.Event(), []
    simulate = study.simulate

    def slowly(name, setup):
        if name == "GPipe":
            started.set()
            may_end.wait(60)
        return simulate(name, setup)

    monkeypatch.setattr(study, "simulate", slowly)
    monkeypatch.setattr(documents, "trace", lambda each, **_: traced.append(each["metadata"]))
    with serving(tmp_path) as server:
        with socket.create_connection(("127.0.0.1", server.port)) as leaver:
            body = b'{"scheduler": "GPipe"}'
            head = b"POST /api/simulate HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
            leaver.sendall(head % len(body) + body)
            wait_until(started.is_set)
        assert server.post("/api/simulate", json={"scheduler": "ZB-H1"}).is_success
        may_end.set()
    assert [each["scheduler"] for each in traced] == ["ZB-H1"] * 2

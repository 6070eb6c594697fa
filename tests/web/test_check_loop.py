"""check-loop against small servers that have each fault."""

import json
import socket
import threading

import pytest
from websockets.sync.server import serve

DONE = {"done": True}


def rows(batches, powers):
    return [
        {"time": float(time), "gpu_power_kW": kw, "batch_size_by_model": {"model": batch}}
        for time, (batch, kw) in enumerate(zip(batches, powers, strict=True))
    ]


@pytest.fixture
def check(rackgym_command):
    def run(controlled):
        def answer(client):
            is_idle = json.loads(client.recv())["controlMode"] == "baseline"
            for message in [*rows([128] * 3, [20.0] * 3), DONE] if is_idle else controlled:
                client.send(json.dumps(message))

        with serve(answer, "127.0.0.1", 0) as server:
            threading.Thread(target=server.serve_forever).start()
            host = f"ws://127.0.0.1:{server.socket.getsockname()[1]}"
            return rackgym_command("check-loop", "--host", host, "--mode", "ppo")

    return run


@pytest.mark.parametrize(
    ("batches", "powers", "status", "verdict"),
    [
        ([128, 128, 128], [20, 20, 20], 1, "batch sizes never differ"),
        ([128, 128, 128], [21, 21, 21], 1, "batch sizes never differ"),
        ([128, 256, 256], [20, 20, 20.004], 1, "2 of 3 ticks, but power does not follow"),
        ([128, 256, 256], [21, 20, 20], 1, "power does not follow"),
        ([128, 256, 256], [20, 20, 20.01], 0, "both differ"),
    ],
)
def test_verdicts(check, batches, powers, status, verdict):
    found, printed, _ = check([*rows(batches, powers), DONE])
    lines = printed.splitlines()
    assert (found, verdict in lines[-1]) == (status, True)
    assert lines[3].split()[:5] == ["2", "128", str(batches[2]), "20.00", f"{powers[2]:.2f}"]
    assert ("do not share their noise" in printed) == (powers[0] != 20)


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([{"error": "no policy"}], "the server says 'no policy'"),
        ([{"time": 0}], "a row lacks"),
        ([DONE], "sent no rows"),
        (rows([256], [21]), "the ppo run at"),
    ],
)
def test_a_broken_run_gets_no_verdict(check, messages, words):
    status, printed, errors = check(messages)
    assert (status, words in errors, "PASS" in printed) == (2, True, False)


def test_no_server(rackgym_command):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"ws://127.0.0.1:{deaf.getsockname()[1]}"
        status, _, errors = rackgym_command("check-loop", "--host", host)
    assert (status, "start rackgym serve" in errors) == (2, True)

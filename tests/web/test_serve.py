"""The command, and who may talk to its server."""

import re
import socket
import subprocess
import sys

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.support import ROOT
from tests.web.rig import Client, refusal, serving


def opens_websocket(server, host, origin):
    """The host goes only into the header: the connection is always to the test's own server."""
    with socket.create_connection(("127.0.0.1", server.port)) as own:
        try:
            with connect(f"ws://{host}/ws/sim-stream", sock=own, origin=origin, proxy=None):
                return True
        except InvalidStatus as error:
            assert error.response.status_code == 403
            return False


@pytest.mark.parametrize(
    ("host", "origin", "is_welcome"),
    [
        ("localhost:8080", None, True),
        ("[::1]:9000", "http://[::1]:9000", True),
        ("127.0.0.1:8080", "http://127.0.0.1:8080", True),
        ("127.0.0.1:8080", "http://127.0.0.1:3000", False),
        ("localhost:8080", "https://other.invalid", False),
        ("localhost:8080", "null", False),
        ("other.invalid:8080", None, False),
        ("localhost.other.invalid", "http://localhost.other.invalid", False),
    ],
)
def test_foreign_hosts_and_origins_are_refused(server, host, origin, is_welcome):
    headers = {"Host": host} | ({"Origin": origin} if origin else {})
    for path in ("/", "/static/page.js", "/api/results"):
        assert server.get(path, headers=headers).status_code == (200 if is_welcome else 403)
    posted = server.post("/api/simulate", content="[]", headers=headers)
    assert refusal(posted, 400 if is_welcome else 403)
    assert opens_websocket(server, host, origin) == is_welcome


@pytest.mark.parametrize(("use", "status"), [("document", 200), ("script", 403), ("iframe", 403)])
def test_another_site_may_link_here_but_not_embed(server, use, status):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": use}
    assert server.get("/results", headers=headers).status_code == status


def test_hosts_and_origins_can_be_allowed(tmp_path):
    with serving(
        tmp_path, allow_host=["Lab.invalid"], allow_origin=["http://ui.invalid"]
    ) as server:
        assert server.get("/", headers={"Host": "lab.invalid"}).is_success
        assert opens_websocket(server, "localhost", "http://ui.invalid")
        assert refusal(server.get("/api/results", headers={"Origin": "http://ui.invalid"}), 403)


def test_the_command_serves_its_working_folder_on_loopback(tmp_path):
    command = [sys.executable, "-m", "rackgym", "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            port = re.match(r"Serving http://127\.0\.0\.1:(\d+)/", process.stdout.readline())[1]
            with Client(port) as client:
                assert client.get("/api/results").json() == {"folder": str(tmp_path), "results": []}
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Address already in use"),
        (["--feeder", "mine.dss"], "--feeder takes NAME=VALUE"),
        (["--feeder", "mine=missing.dss"], "no feeder file missing.dss"),
        (["--policy", "ofo=rule"], "'ofo' is built in"),
        (["--pipeline-policy", "GPipe=greedy"], "'GPipe' is built in"),
        (["--scenario", f"site={ROOT}/examples/grid_ieee34.toml"], "add one with --feeder"),
    ],
    ids=["port", "pair", "feeder", "policy", "schedule", "scenario"],
)
def test_mistakes_get_one_line(rackgym_command, server, flags, words):
    status, _, errors = rackgym_command("serve", "--port", server.port, *flags)
    assert (status, len(errors.splitlines())) == (2, 1)
    assert words in errors


def test_without_the_extra(rackgym_command, server, monkeypatch):
    for module in ("uvicorn", "websockets.exceptions"):
        monkeypatch.setitem(sys.modules, module, None)
    host = f"ws://127.0.0.1:{server.port}"
    for command in (["serve", "--port", server.port], ["check-loop", "--host", host]):
        status, _, errors = rackgym_command(*command)
        assert (status, "'web' extra" in errors) == (2, True)

import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from tests.support import shared_file

SOUND, ALTERED = "openb_node_list_gpu_node.csv", "openb_node_list_all_node.csv"


@pytest.fixture
def mirror(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("mirror")
    shutil.copy(shared_file("cluster", "data", SOUND), folder)
    (folder / ALTERED).write_text("something else")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_keeps_only_what_matches_its_checksum(rackgym_command, mirror, tmp_path):
    assert rackgym_command("data", "download", SOUND, "--source", mirror)[0] == 0
    status, _, errors = rackgym_command("data", "download", ALTERED, "--source", mirror)
    assert (status, "wrong checksum" in errors) == (2, True)
    missing = rackgym_command("data", "download", "openb_pod_list_default.csv", "--source", mirror)
    assert (missing[0], "cannot download" in missing[2]) == (2, True)
    assert [path.name for path in (tmp_path / "data").iterdir()] == [SOUND]
    listing = rackgym_command("data", "list")[1]
    assert (listing.count("verified"), listing.count("not downloaded")) == (1, 10)


def test_download_never_overwrites_an_edited_file(rackgym_command, mirror, tmp_path):
    (tmp_path / SOUND).write_text("my edits")
    assert rackgym_command("data", "download", SOUND, "--source", mirror, "--folder", ".")[0] == 2
    assert (tmp_path / SOUND).read_text() == "my edits"

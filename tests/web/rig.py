"""A real server in a thread, and plain clients for it."""

import json
import threading
import time
from contextlib import contextmanager

import httpx
from websockets.sync.client import connect

from rackgym.commands.serve import ServeOptions, listen, new_server

PATIENCE_S = 240  # The first request compiles kernels.
MARKUP = "<img src=x onerror=alert(1)>"


class Client(httpx.Client):
    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_S, trust_env=False)
        self.port = port

    def websocket(self, **options):
        return connect(f"ws://127.0.0.1:{self.port}/ws/sim-stream", proxy=None, **options)

    def stream_of(self, request):
        """Every message that the server sends before it closes."""
        with self.websocket() as socket:
            socket.send(request if isinstance(request, str | bytes) else json.dumps(request))
            return [json.loads(message) for message in socket]


@contextmanager
def serving(folder, **values):
    options = ServeOptions(port=0, **values)
    server = new_server(options, folder)
    with listen(options) as listener, Client(listener.getsockname()[1]) as client:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
            thread.join()


def choose(page, **values):
    """Fill in a page's fields by name, leaving each as a user would."""
    for name, value in values.items():
        field = page.locator(f"[name='{name}']")
        if field.evaluate("field => field.tagName") == "SELECT":
            field.select_option(str(value))
        else:
            field.fill(str(value))
            field.blur()


def marked(page):
    """The names of the fields that are marked as wrong."""
    return page.locator("[aria-invalid]").evaluate_all("all => all.map(({name}) => name)")


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def refusal(response, status=400):
    assert response.status_code == status, response.text
    assert list(response.json()) == ["error"]
    return response.json()["error"]

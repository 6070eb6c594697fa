"""`rackgym serve`."""

import socket
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from rackgym.commands.flags import parse
from rackgym.sim.core.errors import UserError, missing_extra
from rackgym.sim.core.options import Options
from rackgym.terminal import log

if TYPE_CHECKING:
    import uvicorn

_SHUTDOWN_TIMEOUT_S = 3


class ServeOptions(Options):
    """Serve the pipeline, grid and results pages."""

    host: str = Field("127.0.0.1", min_length=1)
    """The address to listen on. There is no login: whoever can reach it can use it."""
    port: int = Field(8080, ge=0, le=65535)
    """0 picks a free one."""
    feeder: list[str] = []
    """More feeders for the grid, as NAME=FILE.dss."""
    scenario: list[str] = []
    """More scenarios for the grid, as NAME=FILE.toml."""
    policy: list[str] = []
    """More controllers for the grid, as NAME=RUN_FOLDER or NAME=file.py:Class."""
    pipeline_policy: list[str] = []
    """More schedules for the pipeline page, named in the same way."""
    allow_host: list[str] = []
    """Names of this machine to answer to, besides its address and localhost."""
    allow_origin: list[str] = []
    """Sites whose pages may open the websocket, as in http://localhost:5173."""


def run(flags: Sequence[str]) -> None:
    options = ServeOptions.parse(parse("serve", flags, {"serve": ServeOptions}))
    server = new_server(options, Path.cwd())
    with listen(options) as listener:
        address, port = listener.getsockname()[:2]
        if not ip_address(address).is_loopback:
            log.warning("There is no login: anyone who can reach this port sees your results.")
        host = f"[{address}]" if ":" in address else address
        print(f"Serving http://{host}:{port}/ (Ctrl+C stops it)", flush=True)
        server.run([listener])


def new_server(options: ServeOptions, folder: Path) -> "uvicorn.Server":
    """A server that has read every file that the options name, and is not yet running."""
    try:
        import fastapi  # noqa: F401
        import uvicorn
        import websockets  # noqa: F401
    except ImportError:
        raise missing_extra("web", "rackgym serve") from None
    from rackgym.web.app import create_app
    from rackgym.web.grid_catalog import Catalog
    from rackgym.web.messages import MAX_REQUEST_BYTES
    from rackgym.web.pipeline_steps import Schedules

    feeders, scenarios = (
        {name: Path(file).expanduser() for name, file in _by_name(flag, given).items()}
        for flag, given in (("--feeder", options.feeder), ("--scenario", options.scenario))
    )
    catalog = Catalog(feeders, scenarios, _by_name("--policy", options.policy))
    schedules = Schedules(_by_name("--pipeline-policy", options.pipeline_policy))
    hosts = [options.host, *options.allow_host]
    config = uvicorn.Config(
        create_app(folder, schedules, catalog, hosts=hosts, origins=options.allow_origin),
        log_level="warning",
        ws_max_size=MAX_REQUEST_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
    )
    return uvicorn.Server(config)


def listen(options: ServeOptions) -> socket.socket:
    """The server's socket. Opening it here gives a taken port a one-line error."""
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        return socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise UserError(f"cannot listen on {options.host}:{options.port}: {reason}") from None


def _by_name(flag: str, pairs: Sequence[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for pair in pairs:
        name, _, value = pair.partition("=")
        if not (name and value):
            raise UserError(f"{flag} takes NAME=VALUE, not {pair!r}")
        if name in named:
            raise UserError(f"{flag} names {name!r} twice")
        named[name] = value
    return named

"""The application: three pages, and the routes behind each."""

from collections.abc import Callable, Collection
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from rackgym.sim.core.errors import UserError
from rackgym.web import grid, pipeline, results
from rackgym.web.grid_catalog import Catalog
from rackgym.web.guard import Guard
from rackgym.web.messages import error_reply
from rackgym.web.pipeline_steps import Schedules

_STATIC = Path(__file__).with_name("static")
_PAGES = {
    "/": "pipeline.html",
    "/pipeline": "pipeline.html",
    "/grid": "grid.html",
    "/results": "results.html",
}


def create_app(
    folder: Path,
    schedules: Schedules,
    catalog: Catalog,
    *,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
) -> FastAPI:
    """Shows the results under `folder`, and runs the `schedules` and the grid's `catalog`.

    It answers to its own address, loopback names and `hosts`. Pages of the `origins` may open its
    websocket.
    """
    app = FastAPI(openapi_url=None)  # FastAPI's own pages would load scripts from the internet.
    app.add_middleware(Guard, hosts=hosts, origins=origins)
    for path, name in _PAGES.items():
        app.add_api_route(path, _page(name))
    app.add_api_route("/api/ping", _ping)
    app.mount("/static", StaticFiles(directory=_STATIC))
    for router in (pipeline.routes(schedules), grid.routes(catalog), results.routes(folder)):
        app.include_router(router)
    for kind in (UserError, HTTPException, ClientDisconnect):
        app.add_exception_handler(kind, _explain)
    return app


def _page(name: str) -> Callable[[], Response]:
    return lambda: FileResponse(_STATIC / name)


async def _ping() -> Response:
    """A page that is waiting asks this, to tell a busy server from a frozen one."""
    return Response(status_code=204)


async def _explain(request: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        return error_reply(error, 400)
    if error.status_code == 404 and "text/html" in request.headers.get("accept", ""):
        return FileResponse(_STATIC / "missing.html", 404)
    return error_reply(error.detail, error.status_code)

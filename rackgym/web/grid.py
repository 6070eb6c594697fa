"""The routes behind the grid page: what can be run, and the websocket that runs it."""

from contextlib import suppress
from itertools import islice

import anyio
from anyio.to_thread import run_sync
from fastapi import APIRouter, Response, WebSocket, WebSocketDisconnect

from rackgym.sim.core.errors import UserError
from rackgym.terminal import log
from rackgym.web.grid_runs import Catalog, Run, StreamRequest
from rackgym.web.messages import as_json, error_json, parse_request, reply

MAX_STREAMS = 64
REQUEST_TIMEOUT_S = 60
_TICKS_AT_ONCE = 16  # A hop to a thread costs more than a tick.


def routes(catalog: Catalog) -> APIRouter:
    """GET /api/grid and the websocket /ws/sim-stream."""
    router, running = APIRouter(), set[object]()
    offer = catalog.describe()

    @router.get("/api/grid")
    async def describe() -> Response:
        return reply(as_json(offer | {"streams": {"running": len(running), "limit": MAX_STREAMS}}))

    async def serve(websocket: WebSocket) -> None:
        request = await _receive_request(websocket)
        if len(running) >= MAX_STREAMS:
            raise UserError(f"this server runs at most {MAX_STREAMS} streams at once; try again")
        running.add(ticket := object())
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_raise_on_leaving, websocket)
                await _stream(websocket, catalog, request)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            running.remove(ticket)

    @router.websocket("/ws/sim-stream")
    async def sim_stream(websocket: WebSocket) -> None:
        await websocket.accept()
        with suppress(WebSocketDisconnect):
            try:
                await serve(websocket)
            except WebSocketDisconnect:
                raise
            except UserError as error:
                await websocket.send_text(error_json(error))
            except Exception:
                log.exception("A stream failed.")
                await websocket.send_text(error_json("the run failed; the server's log says why"))
            await websocket.close()

    return router


async def _receive_request(websocket: WebSocket) -> StreamRequest:
    with anyio.move_on_after(REQUEST_TIMEOUT_S):
        message = await websocket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        return StreamRequest.among(parse_request(message.get("text") or message.get("bytes") or ""))
    raise UserError(f"no request came within {REQUEST_TIMEOUT_S} s")


async def _raise_on_leaving(websocket: WebSocket) -> None:
    while (await websocket.receive())["type"] != "websocket.disconnect":
        pass
    raise WebSocketDisconnect


async def _stream(websocket: WebSocket, catalog: Catalog, request: StreamRequest) -> None:
    run = await run_sync(Run, catalog, request)
    ticks, start_s = run.ticks(), anyio.current_time()
    while rows := await run_sync(lambda: list(islice(ticks, _TICKS_AT_ONCE))):
        for row in filter(None, rows):
            if request.speed:
                await anyio.sleep_until(start_s + row["time"] / request.speed)
            await websocket.send_text(as_json(row))
    await websocket.send_text(as_json(run.ending()))

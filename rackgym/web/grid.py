"""The routes behind the grid page: what can be run, and the websocket that runs it."""

from contextlib import suppress

import anyio
from anyio.to_thread import run_sync
from fastapi import APIRouter, Response, WebSocket, WebSocketDisconnect
from starlette.concurrency import iterate_in_threadpool

from rackgym.sim.core.errors import UserError
from rackgym.terminal import log
from rackgym.web.grid_catalog import Catalog
from rackgym.web.grid_runs import Run, StreamRequest
from rackgym.web.messages import as_json, error_json, number_limits, parse_request, reply

MAX_STREAMS = 64
REQUEST_TIMEOUT_S = 60


def routes(catalog: Catalog) -> APIRouter:
    """GET /api/grid and the websocket /ws/sim-stream."""
    router, running, limits = APIRouter(), set[object](), number_limits(StreamRequest)

    @router.get("/api/grid")
    async def describe() -> Response:
        offer = await run_sync(lambda: catalog.offer)
        streams = {"running": len(running), "limit": MAX_STREAMS}
        return reply(as_json(offer | {"limits": limits, "streams": streams}))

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
                # The simulator's advice names an option that this protocol lacks.
                await websocket.send_text(error_json(str(error).replace("load_scale", "the load")))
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
    start_s = anyio.current_time()
    async for stretch in iterate_in_threadpool(run.stretches()):
        for due_s, message in stretch:
            if request.speed:
                await anyio.sleep_until(start_s + due_s / request.speed)
            await websocket.send_text(as_json(message))
    await websocket.send_text(as_json(run.ending()))

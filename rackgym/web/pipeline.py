"""The routes behind the pipeline page. They speak the BigMac simulator's HTTP interface."""

import os
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Request, Response
from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt
from starlette.concurrency import iterate_in_threadpool
from starlette.requests import ClientDisconnect

from rackgym.sim.core.errors import UserError
from rackgym.sim.core.options import Options
from rackgym.sim.pipeline import documents, study
from rackgym.sim.pipeline.named import scheduler_named
from rackgym.sim.pipeline.ops import MAX_MICROBATCHES, Shape
from rackgym.web.messages import Document, as_sorted_json, read_request, reply

MAX_OPS = 32_768
"""A reply takes about 1 kB for each op, so this is below the simulator's own limit."""
MAX_AT_ONCE = 4
_CAP_VARIABLE = "PP_SIMULATOR_MAX_MICROBATCHES"
_PARTS = ("include_encoder", "include_generator")
_ALWAYS_TRUE = {"scale_llm_by_pp_split": True, "allow_cross_vpp": True}

Members = Iterator[tuple[str, Document]]
"""A reply's top level, each member computed when it is asked for."""


class _Request(study.Setup):
    seed: Annotated[int | None, BeforeValidator(lambda seed: None if seed == "" else seed)] = Field(
        7, ge=0, lt=2**63
    )


class SimulateRequest(_Request):
    """The body of POST /api/simulate."""

    scheduler: str = "UnifiedBigMacVPP"
    traces: bool = True


class CompareRequest(_Request):
    """The body of POST /api/compare, with its `workload` moved to the top level."""

    scheduler_a: str
    scheduler_b: str
    include_encoder: bool = False
    include_generator: bool = False
    traces: bool = False


class Limits(Options):
    """What one request may ask for."""

    max_microbatches: Annotated[PositiveInt, AfterValidator(lambda m: min(m, MAX_MICROBATCHES))]
    max_ops: int = MAX_OPS

    def check(self, shape: Shape, names: Sequence[str]) -> None:
        """Refuse a shape before any of the named schedules is planned for it."""
        if shape.num_microbatches > self.max_microbatches:
            raise UserError(f"num_microbatches must be at most {self.max_microbatches:,}")
        for scheduler in map(scheduler_named, names):
            chunks = shape.vpp_size if scheduler.uses_vpp else 1
            count = 2 * shape.pp_size * chunks * shape.num_microbatches
            if count > self.max_ops:
                raise UserError(
                    f"{scheduler.name} would have {count:,} forwards and backwards, "
                    f"and this server's limit is {self.max_ops:,}"
                )


def routes() -> APIRouter:
    """GET /api/schedulers, POST /api/simulate and POST /api/compare."""
    router, turns = APIRouter(prefix="/api"), anyio.Semaphore(MAX_AT_ONCE)
    cap = {"max_microbatches": os.environ.get(_CAP_VARIABLE) or MAX_MICROBATCHES}
    limits = Limits.parse(cap, _CAP_VARIABLE)

    @router.get("/schedulers")
    async def schedulers() -> Response:
        content = {
            "schedulers": documents.describe_schedulers(),
            "duration_specs": study.DEFAULT_SPECS,
            "limits": limits.model_dump(),
        }
        return reply(as_sorted_json(content))

    @router.post("/simulate")
    async def simulate(request: Request) -> Response:
        asked = SimulateRequest.parse(await read_request(request))
        limits.check(asked, [asked.scheduler])
        async with turns:
            return await _answer(request, _simulated(asked))

    @router.post("/compare")
    async def compare(request: Request) -> Response:
        asked = CompareRequest.parse(_flattened(await read_request(request)))
        limits.check(asked, [asked.scheduler_a, asked.scheduler_b])
        async with turns:
            return await _answer(request, _compared(asked))

    return router


async def _answer(request: Request, members: Members) -> Response:
    """Compute and encode one member at a time in a thread, for as long as the client waits."""
    texts = iterate_in_threadpool(f'"{name}":{as_sorted_json(value)}' for name, value in members)
    done: list[str] = []
    while not await request.is_disconnected():
        if (text := await anext(texts, None)) is None:
            return reply("{" + ",".join(sorted(done)) + "}")
        done.append(text)
    raise ClientDisconnect


def _flattened(fields: Document) -> Document:
    workload: Any = fields.pop("workload", None) or {}
    if not isinstance(workload, dict):
        raise UserError("workload must be a JSON object")
    return {name: value for name, value in (fields | workload).items() if name not in _ALWAYS_TRUE}


def _simulated(asked: SimulateRequest) -> Members:
    simulation = documents.describe_timeline(study.simulate(asked.scheduler, asked), asked.seed)
    yield "simulation", simulation
    if asked.traces:
        yield from _traces(simulation)


def _compared(asked: CompareRequest) -> Members:
    parts = asked.model_dump(include=set(_PARTS))
    comparison = study.compare(asked.scheduler_a, asked.scheduler_b, asked, **parts)
    members = documents.describe_comparison(comparison, asked.seed)
    sizes = asked.model_dump(include=set(Shape.model_fields))
    members["comparison"]["workload"] = sizes | parts | _ALWAYS_TRUE
    yield from members.items()
    if asked.traces:
        yield from _traces(members["result_a"], "_a")
        yield from _traces(members["result_b"], "_b")


def _traces(simulation: Document, suffix: str = "") -> Members:
    yield f"chrome_trace{suffix}", documents.trace(simulation)
    yield f"perfetto_trace{suffix}", documents.trace(simulation, perfetto=True)

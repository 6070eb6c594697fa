"""The pipeline's routes: the BigMac simulator's HTTP interface, and the page's own."""

import os
from collections.abc import Iterator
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
from rackgym.web.messages import Document, as_json, as_sorted_json, read_request, reply
from rackgym.web.pipeline_steps import Schedules, StepRequest

MAX_OPS = 32_768
"""A reply takes about 1 kB for each op, so this is below the simulator's own limit."""
MAX_AT_ONCE = 4
_CAP_VARIABLE = "PP_SIMULATOR_MAX_MICROBATCHES"
_PARTS = ("include_encoder", "include_generator")
_ALWAYS_TRUE = {"scale_llm_by_pp_split": True, "allow_cross_vpp": True}

Members = Iterator[tuple[str, Any]]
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

    def check(self, shape: Shape, *, has_chunks: bool) -> None:
        """Refuse a shape before any schedule is planned for it."""
        if shape.num_microbatches > self.max_microbatches:
            raise UserError(f"num_microbatches must be at most {self.max_microbatches:,}")
        count = 2 * shape.pp_size * (shape.vpp_size if has_chunks else 1) * shape.num_microbatches
        if count > self.max_ops:
            raise UserError(
                f"the step would have {count:,} forwards and backwards, and this server's limit "
                f"is {self.max_ops:,}; lower num_microbatches or pp_size"
            )


def routes(schedules: Schedules) -> APIRouter:
    """GET /api/schedulers, POST /api/simulate, POST /api/compare, and both of /api/pipeline."""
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
        limits.check(asked, has_chunks=_have_chunks(asked.scheduler))
        async with turns:
            return await _answer(request, _simulated(asked))

    @router.post("/compare")
    async def compare(request: Request) -> Response:
        asked = CompareRequest.parse(_flattened(await read_request(request)))
        limits.check(asked, has_chunks=_have_chunks(asked.scheduler_a, asked.scheduler_b))
        async with turns:
            return await _answer(request, _compared(asked))

    @router.get("/pipeline")
    async def describe() -> Response:
        return reply(as_json(schedules.describe()))

    @router.post("/pipeline")
    async def step(request: Request) -> Response:
        asked = StepRequest.parse(await read_request(request))
        limits.check(asked.env_options, has_chunks=True)
        async with turns:
            return await _answer(request, schedules.play(asked))

    return router


def _have_chunks(*names: str) -> bool:
    return any(scheduler_named(name).uses_vpp for name in names)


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

"""JSON on its way in and out."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import pydantic_core
from starlette.requests import Request
from starlette.responses import Response

from rackgym.sim.core.errors import UserError, unknown
from rackgym.sim.core.options import Options

Document = dict[str, Any]
Value = TypeVar("Value")

MAX_REQUEST_BYTES = 2**20
_MAX_ERROR_CHARACTERS = 1000
_TOO_LARGE = f"the request is larger than the limit of {MAX_REQUEST_BYTES // 2**20} MiB"
_SLICE_ITEMS = 100
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def parse_request(text: str | bytes) -> Document:
    """A request's fields. An empty one has none."""
    try:
        fields = pydantic_core.from_json(text.strip() or "{}")
    except ValueError as error:
        raise UserError(f"the request is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise UserError("the request must be a JSON object")
    return fields


async def read_request(request: Request) -> Document:
    """The fields in a request's body, which is read no further than the limit."""
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise UserError(_TOO_LARGE)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise UserError(_TOO_LARGE)
    return parse_request(bytes(body))


def named(kind: str, name: str, known: Mapping[str, Value]) -> Value:
    """What a request names, among what the server has read."""
    if name not in known:
        raise unknown(kind, name, known)
    return known[name]


def number_limits(options_type: type[Options]) -> dict[str, Document]:
    """The JSON Schema of each option that is a number or a table of them, for a form to check."""
    return {
        name: each
        for name, schema in options_type.model_json_schema()["properties"].items()
        for each in schema.get("anyOf", [schema.get("additionalProperties", schema)])
        if isinstance(each, dict) and each.get("type") in ("integer", "number")
    }


def as_json(content: Any) -> str:
    """Strict JSON: NaN and infinity become null."""
    return pydantic_core.to_json(content, inf_nan_mode="null").decode()


def as_sorted_json(content: Any) -> str:
    """JSON with sorted keys. Long lists go in slices, since the encoder holds up other threads."""
    if isinstance(content, dict):
        members = (f"{_encode(name)}:{as_sorted_json(content[name])}" for name in sorted(content))
        return "{" + ",".join(members) + "}"
    if isinstance(content, list):
        starts = range(0, len(content), _SLICE_ITEMS)
        return "[" + ",".join(_encode(content[at : at + _SLICE_ITEMS])[1:-1] for at in starts) + "]"
    return _encode(content)


def reply(json_text: str, status: int = 200) -> Response:
    """A reply that holds JSON."""
    return Response(json_text, status, media_type="application/json")


def error_json(problem: object) -> str:
    """How every failure is told. A message may quote a request, so it is cut short."""
    return as_json({"error": str(problem)[:_MAX_ERROR_CHARACTERS]})


def error_reply(problem: object, status: int) -> Response:
    """A failure over HTTP."""
    return reply(error_json(problem), status)

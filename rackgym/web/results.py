"""The routes behind the results page. A request names an id from the list, never a file."""

from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from rackgym.envs.registry import REGISTRY, task_type
from rackgym.envs.setup import make_task
from rackgym.records import Meaning, meanings
from rackgym.web.messages import Document, as_json, reply
from rackgym.web.result_contents import contents, entry
from rackgym.web.result_folders import REPORT_FILE, Found, printable, search

# A report may have come from anywhere, so it runs no script and has an origin of its own.
_REPORT_POLICY = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def routes(root: Path) -> APIRouter:
    """GET /api/results, /api/results/ID and /results/ID/report."""
    router = APIRouter()
    known: dict[str, tuple[Found, Document]] = {}

    def find(entry_id: str) -> Found:
        if found := search(root).get(entry_id):
            return found
        raise HTTPException(404, "There is no such result. It may have been moved or deleted.")

    def read(found: Found) -> Document:
        """The page asks every few seconds, so a folder is read again only if it may differ."""
        before, document = known.get(found.id, (None, {}))
        if before != found or document.get("state") == "training":
            document = contents(found, [read(member) for member in found.members])
            known[found.id] = found, document
        return document

    @router.get("/api/results")
    def results() -> Response:
        listed = [each for each in search(root).values() if each.kind != "run" or not each.sweep_id]
        entries = sorted((entry(read(each)) for each in listed), key=lambda e: -e["created_s"])
        return reply(as_json({"folder": printable(root), "results": entries}))

    @router.get("/api/results/{entry_id}")
    def result(entry_id: str) -> Response:
        return reply(as_json(_with_meanings(read(find(entry_id)))))

    @router.get("/results/{entry_id}/report")
    def full_report(entry_id: str) -> Response:
        found = find(entry_id)
        if REPORT_FILE not in found.files:
            raise HTTPException(404, "This result has no report.")
        headers = {"Content-Security-Policy": _REPORT_POLICY}
        return FileResponse(found.folder / REPORT_FILE, headers=headers)

    return router


def _with_meanings(document: Document) -> Document:
    """Releases before 0.3.0 stored none, so their env is asked."""
    stored = document.get("metrics")
    if "env_of" in document:
        envs = document["env_of"].items()
        return document | {"metrics": {n: document["metrics"][n] or _declared(e) for n, e in envs}}
    if document.get("curves") and not stored:
        return document | {"metrics": _declared(document["curves"][0]["env"])}
    return document


@cache
def _declared(env_id: str | None) -> dict[str, Meaning]:
    """An env of the user's own may be unknown."""
    if env_id is None or env_id not in REGISTRY:
        return {}
    # Where they depend on the options, only a task has them.
    declared = getattr(task_type(env_id), "domain_metrics", None)
    return meanings(declared or make_task(env_id, {}).domain_metrics)

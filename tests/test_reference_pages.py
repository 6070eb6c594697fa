"""docs/reference/ says what the code does. Making a page fails if a name has no description."""

import runpy

import pytest

from rackgym.envs.registry import REGISTRY
from tests.support import ROOT

MAKER = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))


@pytest.mark.parametrize("env_id", sorted(REGISTRY))
def test_an_env_s_page_is_up_to_date(env_id):
    written = (MAKER["FOLDER"] / f"{env_id}.md").read_text(encoding="utf-8")
    assert written == MAKER["page"](env_id), "run: make api"

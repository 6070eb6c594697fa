import doctest
import re
import runpy

import gymnasium as gym
import numpy as np
import pytest
import torch

import rackgym
from rackgym.envs.registry import REGISTRY
from tests.support import ROOT

MAKER = runpy.run_path(str(ROOT / "docs" / "make_api.py"))
PUBLIC = MAKER["public_names"]()


def test_the_page_is_up_to_date():
    assert (ROOT / "docs" / "api.md").read_text() == MAKER["page"](), "run: make api"


def test_each_name_that_the_manual_uses_is_on_the_page():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").glob("*.py")]
    text = "\n".join(page.read_text() for page in pages)
    called = set(re.findall(r"\brackgym(?:\.sb3)?\.\w+(?=\()", text))
    headings = set(re.findall(r"^### `(.*)`", MAKER["page"](), re.MULTILINE))
    assert "rackgym.train" in called <= headings == PUBLIC.keys()


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = {"gym": gym, "np": np, "rackgym": rackgym, "torch": torch}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, known, name, None, 0)
    assert example.examples, "its docstring needs a >>> example"
    registered = set(REGISTRY)
    try:
        assert not doctest.DocTestRunner().run(example).failed
    finally:
        for env_id in REGISTRY.keys() - registered:
            del REGISTRY[env_id], gym.registry[env_id]

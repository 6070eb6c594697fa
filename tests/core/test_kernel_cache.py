"""A cached kernel is never stale, and a damaged or full cache only costs a compilation."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

IMPORTS = {
    "aliased": ("import mine.rates as rates", "rates.RATE"),
    "dotted": ("import mine.rates", "mine.rates.RATE"),
    "relative": ("from .rates import RATE", "RATE"),
    "relative_module": ("from . import rates", "rates.RATE"),
    "through_the_package": ("from mine import RATE", "RATE"),
    "through_a_neighbour": ("from neighbour import RATE", "RATE"),
    "guarded": (
        "TYPE_CHECKING = 0\nif not TYPE_CHECKING:\n    from mine.rates import RATE",
        "RATE",
    ),
}
KERNEL = """
from rackgym.sim.core.kernel import kernel
{}

@kernel
def rate():
    return {}
"""
RUN = f"""
import importlib, resource, signal, sys
kernels = [importlib.import_module(f"mine.{{name}}").rate for name in {list(IMPORTS)}]
if "full" in sys.argv:
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
print({{each() for each in kernels}}, sum(len(each.stats.cache_hits) for each in kernels))
"""


@pytest.fixture
def run(tmp_path):
    """Gives the kernels' distinct results, and how many came from the cache."""
    (package := tmp_path / "mine").mkdir()
    (package / "__init__.py").write_text("from mine.rates import RATE")
    (package / "rates.py").write_text("RATE = 1")
    (tmp_path / "neighbour.py").write_text("from mine.rates import RATE")
    for name, parts in IMPORTS.items():
        (package / f"{name}.py").write_text(KERNEL.format(*parts))
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path / "cache"),
        "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)]),
    }

    def run(*arguments, cwd=None):
        command = [sys.executable, "-B", "-c", RUN, *arguments]
        return subprocess.check_output(command, env=environment, text=True, cwd=cwd).strip()

    return run


def test_an_edit_is_noticed_through_every_form_of_import(run, tmp_path):
    shutil.copytree(tmp_path / "mine", tmp_path / "moved" / "mine", copy_function=shutil.copy)
    assert [run(), run(cwd=tmp_path / "moved")] == ["{1} 0", "{1} 7"]
    (tmp_path / "mine" / "rates.py").write_text("RATE = 2")
    assert run() == "{2} 0"


def test_a_full_disk_and_truncated_files_cost_one_compilation(run, tmp_path):
    assert [run("full"), run()] == ["{1} 0", "{1} 0"]
    indexes, data = (sorted((tmp_path / "cache").rglob(f"*.{kind}")) for kind in ("nbi", "nbc"))
    for path, size in zip([*indexes[:2], *data[2:4]], [0, 60, 0, 500], strict=True):
        os.truncate(path, size)
    assert [run(), run()] == ["{1} 3", "{1} 7"]

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support import NEEDS_DATA, ROOT

gc.set_threshold(100_000, 20, 20)  # The compiler keeps millions of objects, which are slow to scan.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--pin", action="store_true", help="rewrite the pinned trajectories")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """On a CI service only missing data excuses a skip. With RACKGYM_NO_SKIPS nothing does."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1]
        if os.environ.get("RACKGYM_NO_SKIPS") or (
            os.environ.get("CI") and NEEDS_DATA not in reason
        ):
            report.outcome, report.longrepr = "failed", f"may not skip here: {reason}"
    return report


@pytest.fixture
def rackgym_command(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and returns (exit status, stdout, stderr)."""
    from rackgym.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each domain's tests on one worker, so that its kernels compile once.

    The rest go by file. Small groups run last, so they find the kernels, and even out the workers.
    """
    domains = [path.parent.name for path in (ROOT / "envs").glob("*/task.py")]
    domains.sort(key=len, reverse=True)  # The name of one may hold another's.
    for item in items:
        name = item.nodeid.replace("-", "_")
        named = [domain for domain in domains if domain in name]
        rest = "web" if item.path.parent.name == "web" else item.path.stem  # One browser for all.
        group = min(named, key=name.index, default=rest)
        item.add_marker(pytest.mark.xdist_group(group))

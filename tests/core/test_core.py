import heapq
import os
import subprocess
import sys
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rackgym import UserError
from rackgym.folders import new_folder
from rackgym.sim.core import heap
from rackgym.sim.core.streams import SPLITS, Episode, normal, uniform
from rackgym.sim.io.inputs import read_text
from rackgym.sim.io.stored import write_atomically


@given(st.lists(st.one_of(st.none(), st.integers(0, 9)), max_size=60))
def test_heap_pops_like_heapq(operations):
    events, size, expected = np.zeros(60, heap.EVENT), 0, []
    for item, time in enumerate(operations):
        if time is not None:
            size = heap.push(events, size, time, item)
            heapq.heappush(expected, (time, item))
        elif expected:
            popped, size = heap.pop(events, size)
            assert popped == heapq.heappop(expected)[1]
        assert heap.next_time(events, size) == (expected[0][0] if expected else np.inf)


def test_kernel_streams_have_their_distributions():
    key = Episode("train", 0, 0).key("test")
    with np.errstate(over="ignore"):
        # SplitMix64's first output from the state 0.
        assert uniform(np.uint64(0), 0) == (0xE220A8397B1DCDAF >> 11) / 2**53
        assert stats.kstest([uniform(key, n) for n in range(3000)], "uniform").pvalue > 0.01
        assert stats.kstest([normal(key, n) for n in range(3000)], "norm").pvalue > 0.01


@pytest.mark.parametrize("seed", [0, 7, 2**32, 2**64 + 3, 2**130])
@pytest.mark.parametrize("number", [0, np.int64(5), 2**40])
def test_streams_are_those_that_numpy_spawns(seed, number):
    spawned = np.random.SeedSequence(seed, spawn_key=(1, number, zlib.crc32(b"jobs")))
    episode = Episode("validate", seed, number)
    assert episode.key("jobs") == spawned.generate_state(1, np.uint64)[0]
    assert episode.generator("jobs").random() == np.random.default_rng(spawned).random()
    assert episode.uniforms("jobs", 99).tolist() == episode.generator("jobs").random(99).tolist()


def test_no_two_streams_coincide():
    episodes = [Episode(split, seed, n) for split in SPLITS for seed in range(9) for n in range(9)]
    assert len({each.key(stream) for each in episodes for stream in "ab"}) == 2 * len(episodes)


def test_kernels_run_without_a_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    code = "import rackgym.envs.task as t, numpy; print(t._first_legal(numpy.arange(3)))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"1"


def test_failed_write_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "policy"
    write_atomically(path, "earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(UserError, match="No space left"):
        write_atomically(path, "later")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


def test_folders_are_never_reused(tmp_path):
    assert len({new_folder(None, tmp_path, "run") for _ in range(3)}) == 3
    with pytest.raises(UserError, match="not empty"):
        new_folder(tmp_path, tmp_path, "run")


def test_oversized_and_undecodable_files_are_refused(tmp_path):
    path = tmp_path / "log"
    path.write_bytes("né".encode("latin-1") * 10)
    with pytest.raises(UserError, match="larger than the limit"):
        read_text(path, max_bytes=5)
    with pytest.raises(UserError, match="not UTF-8"):
        read_text(path)

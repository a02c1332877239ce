import os
from pathlib import Path

import numpy as np
import pytest

import msdmine
from msdmine.engine import placement
from msdmine.engine.executor import ParallelExecutor
from msdmine.engine.placement import ThreadLimits, needs_cluster
from msdmine.engine.sandbox import run_in_sandbox


@pytest.fixture
def stored_batch(msd_collection):
    """A batch of a whole shard, and the size of the shard's files on disk."""
    with msd_collection.open_context() as context:
        batch = context.get_dataset().batches[0]
    streams = batch.streams.shard.streams.values()
    return batch, sum(Path(msd_collection.url, s.file.path).stat().st_size for s in streams)


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr("msdmine.engine.executor.count_available_cores", lambda: 2)


def test_unit_count_above_the_limit_needs_a_cluster_unless_there_is_one_item():
    limits = ThreadLimits(max_units=100, max_bytes=0)
    assert not needs_cluster(["a", "b"], 100, limits)
    assert needs_cluster(["a", "b"], 101, limits)
    assert not needs_cluster(["a"], 10**6, limits)


def test_few_tracks_need_a_cluster_if_their_streams_are_large(stored_batch):
    batch, byte_count = stored_batch
    first, second = batch.take(np.array([0])), batch.take(np.array([1, 2]))
    expected_bytes = byte_count * 3 // len(batch)
    for items in ([first, second], [(first, "key"), ([second], "key")]):
        assert needs_cluster(items, 3, ThreadLimits(100, max_bytes=expected_bytes - 10))
        assert not needs_cluster(items, 3, ThreadLimits(100, max_bytes=expected_bytes + 10))


def test_each_pass_runs_entirely_on_threads_or_on_the_cluster(two_cores):
    def collect_process_ids(tracks_per_item):
        weights = [tracks_per_item] * 8
        return set(executor.map(lambda _: os.getpid(), range(8), "Test", weights=weights))

    with ParallelExecutor(quiet=True) as executor:
        with executor.mark_gil_bound():
            assert collect_process_ids(32) == {os.getpid()}
        assert collect_process_ids(256) == {os.getpid()}
        with executor.mark_gil_bound():
            assert os.getpid() not in collect_process_ids(33)


def test_threads_decode_in_parallel_subprocesses(two_cores, tmp_path):
    """Decoding needs no cluster. Opening a FIFO blocks until its other end is open too."""
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    calls = [(fifo.write_text, "samples"), (fifo.read_text,)]
    with ParallelExecutor(quiet=True) as executor:
        results = executor.map(lambda call: (os.getpid(), run_in_sandbox(*call)), calls, "Test")
    assert results[1] == (os.getpid(), "samples")


def test_user_functions_use_the_gil_bound_limits(msd_collection, monkeypatch):
    used_limits = []
    monkeypatch.delenv("MSDMINE_WORKERS")
    monkeypatch.setattr(placement, "needs_cluster", lambda *args: used_limits.append(args[-1]))
    music = msdmine.open(msd_collection.url, quiet=True)
    music.map_tracks(lambda track: 1)
    music.reduce(lambda track: 1, max)
    assert used_limits == [placement.GIL_BOUND_LIMITS] * 2

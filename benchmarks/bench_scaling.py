"""Scaling of ingest and EM with the number of workers and songs, on a running cluster."""

import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.harness import Config, time_call, track_peak_memory
from benchmarks.results import Row, Table
from benchmarks.song_files import LabeledSongs, prepare_labeled_songs
from msdmine.engine.cluster import start_local_cluster


def run(config: Config) -> Iterator[Table]:
    count, small_count = config.select_size((40, 30), (10_000, 1000))
    repeats = config.select_size(1, 2, large=3)
    songs = prepare_labeled_songs(config, count)
    times_s = {}
    for n_workers, sizes in ((1, [count]), (2, [small_count, count])):
        with start_local_cluster(n_workers) as (client, workers):
            client.wait_for_workers(n_workers)
            _time_steps(config, client, songs, small_count)  # Warm up the workers.
            with track_peak_memory([process.pid for process in workers.processes]) as memory:
                for size in sizes:
                    attempts = [_time_steps(config, client, songs, size) for _ in range(repeats)]
                    times_s[n_workers, size] = np.min(attempts, axis=0)
    rows = []
    for index, step in enumerate(["`ingest`", "`train --method gmm`"]):
        baselines = {"1 worker": times_s[1, count][index]}
        rows += [
            Row(f"{step}, {count:,} songs", times_s[2, count][index], "s", baselines),
            Row(f"{step}, {small_count:,} songs", times_s[2, small_count][index], "s"),
        ]
    caption = (
        f"A running cluster of 2 workers, on {songs.description} in the page cache. The workers "
        "share the cores with the client and the scheduler."
    )
    yield Table("speed", caption, [*rows, Row("Largest worker", memory.gigabytes, "GB")])


def _time_steps(config: Config, client: Any, songs: LabeledSongs, limit: int) -> list[float]:
    """Return the seconds that `ingest` and `train` take on a new collection."""
    shutil.rmtree(config.temp_directory / "collection", ignore_errors=True)
    for path in songs.directory.rglob("*.h5"):
        path.read_bytes()  # Fill the page cache.
    collection = config.create_collection("collection", scheduler=client)
    ingest_s, _ = time_call(lambda: collection.ingest(songs.directory, limit=limit))
    collection.attach(songs.labels_path)
    return [ingest_s, time_call(lambda: collection.train(method="gmm"))[0]]

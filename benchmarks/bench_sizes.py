"""Time, memory and network traffic of `mine` on a running cluster, by collection size.

With `--large`, the million songs need 15 GB of temporary disk space.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import psutil

from benchmarks.harness import Config, time_call, track_peak_memory
from benchmarks.results import Row, Table
from benchmarks.song_files import prepare_labeled_songs, write_short_songs
from msdmine.engine.cluster import start_local_cluster


def run(config: Config) -> Iterator[Table]:
    small_count, count = config.select_size((30, 40), (1000, 10_000))
    short_count = config.select_size(40, 100_000, large=1_000_000)
    songs, labels, description = prepare_labeled_songs(config, count)
    rows = []
    with start_local_cluster(2) as (client, workers):
        measure_job = partial(_measure_job, client, [process.pid for process in workers.processes])
        create_collection = partial(config.create_collection, scheduler=client)
        create_collection("warm-up").mine(songs, attach=labels, limit=small_count)
        for size in (small_count, count):
            job = partial(create_collection(f"songs-{size}").mine, songs, attach=labels, limit=size)
            rows += measure_job(f"`mine`, {size:,} songs", job)
        directory = write_short_songs(config.temp_directory / "short-songs", short_count)
        collection, inputs = create_collection("short"), f"{short_count:,} synthetic songs of 8 s"
        rows += measure_job(f"`mine`, {inputs}", partial(collection.mine, directory))
        assert len(collection) == short_count
        rows += measure_job(f"`mine` again, {inputs}", partial(collection.mine, directory))
        job = partial(collection.train, method="gmm")
        rows += measure_job(f"`train --method gmm`, {inputs}", job)
    caption = (
        f"A running cluster of 2 workers. The full-length songs are from {description}. Traffic is "
        "every byte on the loopback interface, which is an upper bound on the scheduler's."
    )
    yield Table("resources", caption, rows, "Job")


def _measure_job(
    client: Any, worker_pids: list[int], label: str, job: Callable[[], Any]
) -> list[Row]:
    scheduler = client.cluster.scheduler
    initial_tasks, initial_bytes = scheduler.n_tasks, _count_loopback_bytes()
    with (
        track_peak_memory(include_children=False) as client_memory,
        track_peak_memory(worker_pids) as worker_memory,
    ):
        seconds, _ = time_call(job)
    return [
        Row(label, seconds, "s", column="Time"),
        Row(label, scheduler.n_tasks - initial_tasks, column="Tasks"),
        Row(label, round((_count_loopback_bytes() - initial_bytes) / 1e6), "MB", column="Traffic"),
        Row(label, client_memory.gigabytes, "GB", column="Client memory"),
        Row(label, worker_memory.gigabytes, "GB", column="Worker memory"),
    ]


def _count_loopback_bytes() -> int:
    counters = psutil.net_io_counters(pernic=True)
    return sum(counter.bytes_sent for name, counter in counters.items() if name.startswith("lo"))

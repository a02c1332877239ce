"""Ingest from a local S3 server, with and without added latency."""

import os
from collections.abc import Iterator
from functools import partial
from unittest import mock

import s3fs

from benchmarks.harness import Config, time_call
from benchmarks.results import Row, Table
from benchmarks.song_files import prepare_labeled_songs
from tests.support.s3 import AWS_TEST_ENVIRONMENT, Proxy, start_s3_server

_LATENCY_MS = 30


def run(config: Config) -> Iterator[Table]:
    count = config.select_size(10, 2000)
    songs, _, description = prepare_labeled_songs(config, count)
    with (
        mock.patch.dict(os.environ, AWS_TEST_ENVIRONMENT),
        start_s3_server() as port,
        Proxy(port) as proxy,
    ):
        filesystem = s3fs.S3FileSystem(endpoint_url=f"http://127.0.0.1:{port}")
        filesystem.mkdir("bench")
        filesystem.put(str(songs), "bench/songs", recursive=True)
        song_times_ms = {}
        for name, latency_ms in {"warm-up": 0, "direct": 0, "delayed": _LATENCY_MS}.items():
            proxy.delay_s = latency_ms / 1e3
            proxy.requests.clear()
            collection = config.create_collection(
                name, source_options={"endpoint_url": proxy.url}, workers=0
            )
            seconds, _ = time_call(partial(collection.ingest, "s3://bench/songs"))
            assert len(collection) == count, f"{len(collection)} of {count} songs were ingested"
            song_times_ms[name] = 1e3 * seconds / count
        filesystem.rm("bench", recursive=True)
    label = f"Ingest one song with {_LATENCY_MS} ms added to each request"
    rows = [
        Row(label, song_times_ms["delayed"], "ms", {"No added latency": song_times_ms["direct"]}),
        Row("Requests per song", sum(path.endswith(".h5") for _, path in proxy.requests) / count),
    ]
    server = "the server of `.ci/seaweedfs`" if "MSDMINE_TEST_S3_PORT" in os.environ else "moto"
    yield Table("speed", f"Means over {description}, from {server}, without workers.", rows)

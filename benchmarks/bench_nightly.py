"""An incremental `mine` after 1% new songs, against the full run, as whole processes."""

from collections.abc import Iterable, Iterator

import msdmine
from benchmarks.harness import Config, time_call, time_process, track_peak_memory
from benchmarks.results import Row, Table
from benchmarks.song_files import prepare_labeled_songs
from msdmine.engine.cluster import start_local_cluster


def run(config: Config) -> Iterator[Table]:
    count = config.select_size(40, 10_000, large=100_000)
    songs, labels, description = prepare_labeled_songs(config, count)
    paths = sorted(songs.rglob("*.h5"))
    source, url = config.temp_directory / "source", config.temp_directory / "collection"

    def time_mine(new_indices: Iterable[int]) -> float:
        for index in new_indices:
            link = source / paths[index].relative_to(songs)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(paths[index].resolve())
        return time_process("-m", "msdmine", "mine", source, "-c", url, "--attach", labels)

    with track_peak_memory() as memory:
        full_s = time_mine(index for index in range(count) if index % 100)
    nightly_s, unchanged_s = time_mine(range(0, count, 100)), time_mine([])
    collection = msdmine.open(url)
    before, after = (collection.tracks(snapshot=n).set_index("track_id") for n in (1, 2))
    assert len(after) == count, f"{len(after)} of {count} songs were mined"
    assert after[["cluster", "genre_predicted"]].notna().all(axis=None)
    stable_fraction = (after.cluster[before.index] == before.cluster).mean()
    label = f"`mine` again after 1% new songs, {count:,} in all"
    rows = [
        Row(label, nightly_s, "s", {"The first `mine`": full_s}, key="nightly"),
        Row("`mine` again with no new songs", unchanged_s, "s"),
        Row("Existing tracks that keep their cluster", 100 * stable_fraction, "%"),
        Row("Largest process of the first `mine`", memory.gigabytes, "GB"),
        Row("Stored size per song after `mine`", collection.info()["bytes"] / count / 1e3, "KB"),
    ]
    if config.is_large:  # `scaling` measures this at the default size.
        serial_s, parallel_s = (_time_training(collection.url, workers) for workers in (1, 2))
        rows.append(Row("`train --method gmm`, 2 workers", parallel_s, "s", {"1 worker": serial_s}))
    yield Table("speed", f"Whole processes on {description}.", rows)


def _time_training(url: str, n_workers: int) -> float:
    with start_local_cluster(n_workers) as (client, _):
        client.wait_for_workers(n_workers)
        collection = msdmine.open(url, scheduler=client, quiet=True)
        return time_call(lambda: collection.train(method="gmm", refit=True), repeats=2)[0]

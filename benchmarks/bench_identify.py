"""Fingerprinting speed and identification of degraded 5 s clips, against audfprint.

The recordings are Debian's `wesnoth-1.16-music`. The unindexed clips come from
`singularity-music` and from every fifth Wesnoth track.
"""

import logging
import shutil
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import soxr

from benchmarks import identification
from benchmarks.harness import Config, limit_to_one_core, time_call, time_process
from benchmarks.identification import SAMPLE_RATE, Identifier, score_identifier
from benchmarks.results import Row, Table, skip_baseline
from msdmine.core.ragged import Array
from msdmine.search.recordings.fingerprints import FingerprintIndex
from msdmine.search.recordings.inverted_index import Postings
from tests.support.recordings import read_samples

_AUDFPRINT_SAMPLE_RATE = 11025
_DEFAULT_DENSITY, _HIGH_DENSITY = 20, 70


def run(config: Config) -> Iterator[Table]:
    recordings = identification.prepare_recordings(config)
    n_indexed = len(recordings.indexed)
    paths = [*recordings.indexed, *recordings.unindexed[: n_indexed // 4]]
    clips = list(identification.generate_clips(recordings, config.select_size(1, 8)))
    identification.extract_landmarks([clips[0].samples])  # Compile the kernels.
    seconds, streams = time_call(lambda: list(map(identification.compute_fingerprint, paths)))
    decode_s, n_samples = time_call(lambda: sum(len(read_samples(p, SAMPLE_RATE)) for p in paths))
    index = FingerprintIndex([Postings.build(streams[:n_indexed])])
    scores = score_identifier(clips, partial(identification.identify_clip, index))

    rows, baseline_scores, baselines = [], {}, skip_baseline("audfprint", "audfprint2")
    if find_spec("audfprint2"):
        if shutil.which("ffmpeg") and not config.is_tiny:
            rows.append(_measure_processes(config, paths))
        for density in (_DEFAULT_DENSITY, _HIGH_DENSITY):
            baseline_s, identifier = _build_audfprint(paths, n_indexed, density)
            baseline_scores[f"audfprint, density {density}"] = score_identifier(clips, identifier)
            if density == _DEFAULT_DENSITY:
                baselines = {"audfprint, with msdmine's decoder": baseline_s}
    rows += [
        Row("Fingerprint in one process, storing nothing", seconds, "s", baselines),
        Row("Lower bound: only decoding and resampling", decode_s, "s"),
    ]
    minutes = n_samples / SAMPLE_RATE / 60
    caption = f"{minutes:.0f} minutes of audio in {len(paths)} `{paths[0].suffix}` files, one core."
    yield Table("speed", caption, rows)

    rows = [
        Row(label, value, "%", {name: other[label] for name, other in baseline_scores.items()})
        for label, value in scores.items()
    ]
    caption = (
        f"Clips of 5 s from random offsets, in an index of {recordings.description}. audfprint's "
        f"default density is {_DEFAULT_DENSITY}."
    )
    yield Table("accuracy", caption, rows)


def _measure_processes(config: Config, paths: Sequence[Path]) -> Row:
    collection = config.create_collection("collection")
    collection.ingest(paths)
    arguments = "index", "--for=fingerprints", "--workers=0", "-c", collection.url
    program, table = Path(sys.executable).with_name("audfprint"), config.temp_directory / "fp.pklz"
    with limit_to_one_core():
        seconds = time_process("-m", "msdmine", *arguments)
        baselines = {"`audfprint new`": time_process(program, "-d", table, "new", *paths)}
    return Row("`index --for fingerprints`, whole process", seconds, "s", baselines)


def _build_audfprint(
    paths: Sequence[Path], n_indexed: int, density: int
) -> tuple[float, Identifier]:
    """Return the seconds to fingerprint `paths`, and an identifier of the first `n_indexed`.

    The settings are those of audfprint's command line.
    """
    from audfprint2.core.analyzer import Analyzer, landmarks2hashes
    from audfprint2.core.hash_table import HashTable
    from audfprint2.core.matcher import Matcher

    logging.getLogger().setLevel(logging.WARNING)  # Importing audfprint2 lowers the root level.
    analyzer, table, matcher = Analyzer(density), HashTable(), Matcher()
    matcher.window = 2

    def compute_hashes(samples: Array, n_shifts: int = 1) -> Array:
        starts = range(0, analyzer.n_hop, analyzer.n_hop // n_shifts)
        peak_sets = (analyzer.find_peaks(samples[i:], _AUDFPRINT_SAMPLE_RATE) for i in starts)
        hashes = [landmarks2hashes(analyzer.peaks2landmarks(peaks)) for peaks in peak_sets]
        return np.unique(np.concatenate(hashes), axis=0)

    def identify_clip(samples: Array) -> list[int]:
        query = compute_hashes(soxr.resample(samples, SAMPLE_RATE, _AUDFPRINT_SAMPLE_RATE), 4)
        return [int(match[0]) for match in matcher.match_hashes(table, query)[:1]]

    seconds, fingerprints = time_call(
        lambda: [compute_hashes(read_samples(path, _AUDFPRINT_SAMPLE_RATE)) for path in paths]
    )
    for index, hashes in enumerate(fingerprints[:n_indexed]):
        table.store(str(index), hashes)
    return seconds, identify_clip

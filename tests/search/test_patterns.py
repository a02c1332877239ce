from dataclasses import replace

import numpy as np
import pytest

from msdmine.core.dataset import Dataset
from msdmine.errors import InputError
from msdmine.search.patterns import OCCURRENCE_STREAM, PatternModel, find_bar_lines_s
from tests.support.cover_songs import build_batch, compose_song, synthesize_streams

MAJOR_CHORD, QUARTAL_CHORD = np.zeros((2, 12))
MAJOR_CHORD[[0, 4, 7]] = QUARTAL_CHORD[[0, 5, 10]] = 1, 0.7, 0.7


def test_patterns_are_invariant_to_key_and_tempo():
    notes = np.repeat([MAJOR_CHORD] * 6 + [QUARTAL_CHORD] * 2 + [MAJOR_CHORD], 4, axis=0)
    batch = build_batch(
        [synthesize_streams(notes, key=n, tempo=60 + 10 * n, noise=0.1) for n in range(12)]
    )
    model = PatternModel.fit(Dataset([batch]), n_patterns=2, n_bars=1)
    batch = replace(batch, streams={OCCURRENCE_STREAM: model.assign_patches(batch)})
    dataset = Dataset([batch.take(slice(5)), batch.take(slice(5, None))])
    summary = model.summarize_occurrences(dataset, n_examples=12)
    rare, common = np.argsort(summary.occurrences)
    assert summary.occurrences[[common, rare]].tolist() == [12 * 6, 12 * 2]
    assert summary.tracks.tolist() == [12, 12]
    np.testing.assert_allclose(model.chroma[common], np.tile(MAJOR_CHORD, (4, 1)), atol=0.1)
    examples = summary.examples.select_rows(summary.examples.patterns == rare)
    assert np.array_equal(examples.roots, examples.keys)
    assert set(np.round(examples.starts_s * (60 + 10 * examples.keys) / 240, 3)) <= {6, 7}
    assert np.all(np.diff(examples.errors) >= 0)


@pytest.mark.parametrize("intro_beats", range(4))
def test_estimated_bar_lines_match_chord_changes(intro_beats):
    streams = synthesize_streams(compose_song(0), intro_beats=intro_beats, noise=0.2)
    expected_s = streams.pop("bars")
    assert find_bar_lines_s(build_batch([streams]), 0)[:40] == pytest.approx(expected_s[:40])


def test_silent_and_short_tracks_have_no_patches():
    silent, short = synthesize_streams(compose_song(0)), synthesize_streams(compose_song(0)[:1])
    silent["chroma"][:] = 0
    batch = build_batch([silent, short])
    with pytest.raises(InputError, match="no track has 2 bars"):
        PatternModel.fit(Dataset([batch]), n_patterns=3, n_bars=2)
    assert PatternModel(np.ones((3, 8, 12), "f4")).assign_patches(batch).lengths.tolist() == [0, 0]

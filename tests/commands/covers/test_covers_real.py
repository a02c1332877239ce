import pytest

import msdmine
from tests.support import midi
from tests.support.cover_midi import render_pair
from tests.support.cover_songs import read_covers80, write_song

pytestmark = pytest.mark.extended


@pytest.mark.skipif(not midi.is_available(), reason=f"needs {midi.REQUIREMENTS}")
def test_rendered_covers_are_found_with_transposition_and_times(tmp_path):
    pairs = [render_pair(number, 45, tmp_path / "audio", tmp_path) for number in range(8)]
    music = msdmine.open(tmp_path / "music", create=True, quiet=True)
    music.ingest([pair.cover for pair in pairs])
    music.index(for_="covers")
    rows = music.covers([pair.original for pair in pairs], k=1).to_dict("records")
    for pair, row in zip(pairs, rows, strict=True):
        assert (row["source"], row["transposition"]) == (str(pair.cover), pair.transposition)
    is_aligned = [
        [row["start_s"] * pair.speed, row["end_s"] * pair.speed]
        == pytest.approx([row["query_start_s"], row["query_end_s"]], abs=4)
        for pair, row in zip(pairs, rows, strict=True)
    ]
    assert sum(is_aligned) >= 6  # A passage may align with one of its repeats.


def test_covers80_mean_average_precision(real_data, tmp_path):
    lines = ["track_id,clique"]
    for number, streams in enumerate(read_covers80(real_data / "covers80")):
        lines.append(f"{write_song(tmp_path / 'songs', number, streams)},song {number // 2}")
    (tmp_path / "cliques.csv").write_text("\n".join(lines))
    music = msdmine.open(tmp_path / "music", create=True, quiet=True)
    music.ingest(tmp_path / "songs")
    music.attach(tmp_path / "cliques.csv")
    music.index(for_="covers")
    methods = ("funnel", "alignment", "vector")
    scores = {method: music.evaluate("covers", method=method)["map"] for method in methods}
    assert scores["funnel"] > max(scores["alignment"], 0.74)
    assert scores["vector"] > 0.5

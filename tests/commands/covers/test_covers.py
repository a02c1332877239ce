import json
import shutil

import numpy as np
import pytest

import msdmine
from msdmine.commands.covers import clique_labels
from msdmine.errors import InputError, MsdmineWarning, UsageError
from msdmine.sources.audio.reader import write_wav
from tests.support.cover_songs import compose_song, synthesize_streams, write_song
from tests.support.msd_songs import format_track_id

pytestmark = pytest.mark.filterwarnings("error::msdmine.errors.MsdmineWarning")

N_SONGS = 8  # Tracks n and n + N_SONGS are versions of one song.
N_INDEXED = 2 * N_SONGS + 1
IDS = [format_track_id(number) for number in range(N_INDEXED + 1)]
UNCOVERED_ID, SHORT_ID = IDS[-2:]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("covers")
    songs = directory / "songs"
    for n in range(N_SONGS):
        notes = compose_song(n)
        write_song(songs, n, synthesize_streams(notes, seed=n))
        cover = synthesize_streams(notes, key=n - 3, tempo=96 + 8 * n, intro_beats=32, seed=50 + n)
        write_song(songs, n + N_SONGS, cover)
    write_song(songs, N_INDEXED - 1, synthesize_streams(compose_song(98), seed=98))
    write_song(songs, N_INDEXED, synthesize_streams(compose_song(99)[:8]))
    music = msdmine.open(directory / "music", create=True, quiet=True)
    music.ingest(songs)
    result = music.index(for_="covers")
    assert (result["tracks"], result["too_short"]) == (N_INDEXED, 1)
    return directory


@pytest.fixture
def music(template_directory, tmp_path):
    path = shutil.copytree(template_directory / "music", tmp_path / "music")
    return msdmine.open(path, quiet=True)


@pytest.fixture
def attach_column(music, tmp_path):
    def attach_values(name, values):
        rows = [f"{IDS[number]},{value}\n" for number, value in values.items()]
        (tmp_path / f"{name}.csv").write_text(f"track_id,{name}\n" + "".join(rows))
        music.attach(tmp_path / f"{name}.csv")

    return attach_values


def ingest_subset(template_directory, tmp_path, track_ids):
    music = msdmine.open(tmp_path / "subset", create=True, quiet=True)
    music.ingest([template_directory / "songs" / f"{track_id}.h5" for track_id in track_ids])
    return music


def test_query_returns_cover_with_transposition_and_times(music):
    rows = music.covers(IDS[0], k=3)
    first = rows.iloc[0]
    assert rows["rank"].tolist() == [1, 2, 3]
    assert (first["query"], first["track_id"]) == (IDS[0], IDS[N_SONGS])
    assert first["transposition"] == -3
    assert first["score"] > 2 * rows["score"][1]
    times_s = first[["query_start_s", "query_end_s", "start_s", "end_s"]].tolist()
    assert times_s == pytest.approx([0, 96, 20, 140], abs=6)
    assert len(music.covers(IDS[0], min_score=3)) == 1
    assert len(music.covers(IDS[0], k=99)) == N_INDEXED - 1


@pytest.mark.parametrize("method", ["vector", "jumps", "alignment"])
def test_single_stage_method_finds_cover(music, method):
    rows = music.covers(IDS[3], method=method, k=2)
    assert rows["track_id"][0] == IDS[3 + N_SONGS]
    assert ("transposition" in rows) == (method == "alignment")


@pytest.mark.parametrize("numbers", [[0], [0, N_SONGS], [0, 1], [0, N_SONGS, 1]])
def test_tiny_collection(template_directory, tmp_path, numbers):
    music = ingest_subset(template_directory, tmp_path, [IDS[n] for n in numbers])
    music.index(for_="covers")
    assert len(music.covers(IDS[0])) == len(numbers) - 1
    members = music.covers(all=True, cliques=True)["track_id"].tolist()
    assert sorted(members) == ([IDS[0], IDS[N_SONGS]] if N_SONGS in numbers else [])


def test_index_is_empty_until_a_track_is_long_enough(template_directory, tmp_path):
    music = ingest_subset(template_directory, tmp_path, [SHORT_ID])
    with pytest.warns(MsdmineWarning, match="the cover index is empty"):
        first = music.index(for_="covers")
    assert (first["tracks"], first["too_short"]) == (0, 1)
    assert music.index(for_="covers")["snapshot"] == first["snapshot"]
    with pytest.raises(InputError, match="no indexed track has 12 seconds"):
        music.covers(SHORT_ID)
    music.ingest(template_directory / "songs" / f"{UNCOVERED_ID}.h5")
    assert music.index(for_="covers")["tracks"] == 1


def test_filter_selects_candidates(music):
    rows = music.covers(IDS[0], where=f"track_id == '{UNCOVERED_ID}'")
    assert rows["track_id"].tolist() == [UNCOVERED_ID]
    assert music.covers(IDS[0], where="year < 0").empty


@pytest.mark.parametrize("method", ["funnel", "vector"])
def test_list_has_k_distinct_recordings(music, attach_column, method):
    ranking = music.covers(IDS[0], k=99, method=method)["track_id"].tolist()
    attach_column("duplicate_group", {IDS.index(track_id): "group" for track_id in ranking[:5]})
    rows = music.covers(IDS[0], k=3, method=method)
    assert rows["track_id"].tolist() == [ranking[0], *ranking[5:7]]
    assert rows["rank"].tolist() == [1, 2, 3]


def test_audio_file_can_query_msd_songs(music, tmp_path):
    sample_rate, beat_period_s = 22050, 0.55
    time_s = np.arange(int(sample_rate * beat_period_s)) / sample_rate
    frequencies_hz = 440 * 2 ** (np.arange(-7, 5) / 12)  # Bin 0 is D: two semitones up.
    tones = np.sin(2 * np.pi * np.outer(frequencies_hz, time_s)) * np.exp(-4 * time_s)
    samples = (compose_song(5)[:96] @ tones).ravel() / 5
    with (tmp_path / "query.wav").open("wb") as file:
        write_wav(file, samples.astype(np.float32), sample_rate)
    rows = music.covers(tmp_path / "query.wav", k=2)
    transpositions = dict(zip(rows["track_id"], rows["transposition"], strict=True))
    assert transpositions == {IDS[5]: -2, IDS[5 + N_SONGS]: 0}


def test_failed_query_does_not_affect_others(music, terminal):
    result = terminal("covers", SHORT_ID, IDS[1], "-c", music.url, "-k", 1, "--json")
    assert result.status == 1
    assert "12 seconds of pitched sound" in result.err
    assert [row["track_id"] for row in json.loads(result.out)] == [IDS[1 + N_SONGS]]


def test_all_finds_cliques(music):
    members = music.covers(all=True, cliques=True)
    cliques = sorted(members.groupby("clique")["track_id"].agg(sorted))
    assert cliques == [[IDS[n], IDS[n + N_SONGS]] for n in range(N_SONGS)]
    rows = music.covers(all=True, k=2)
    assert len(rows) == 2 * N_INDEXED
    assert rows["clique"].notna().equals((rows["rank"] == 1) & (rows["query"] != UNCOVERED_ID))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cliques": True}, "--cliques needs --all"),
        ({"clique_score": 4}, "--clique-score needs --all"),
        ({"method": "vector", "shortlist": 5}, "--shortlist needs --method funnel"),
    ],
)
def test_ineffective_option_is_refused(music, options, message):
    with pytest.raises(UsageError, match=message):
        music.covers(IDS[0], **options)


def test_index_updates_incrementally(music, tmp_path):
    snapshot_count = len(music.snapshots())
    assert music.index(for_="covers")["described"] == 0
    assert len(music.snapshots()) == snapshot_count
    streams = synthesize_streams(compose_song(98), key=4, tempo=130, seed=70)
    new_id = write_song(tmp_path / "new", 70, streams)
    music.ingest(tmp_path / "new")
    music.remove(SHORT_ID)
    with pytest.warns(MsdmineWarning, match="lacks 1 new or changed track;"):
        assert music.covers(new_id)["track_id"][0] == UNCOVERED_ID
    result = music.index(for_="covers")
    assert (result["described"], result["refitted"]) == (1, False)
    assert music.covers(UNCOVERED_ID)["track_id"][0] == new_id
    music.remove(new_id)
    assert new_id not in music.covers(UNCOVERED_ID, k=99)["track_id"].tolist()
    assert music.index(for_="covers", refit=True)["refitted"]


def test_changed_track_loses_its_old_entry(music, tmp_path):
    write_song(tmp_path / "songs", 70, synthesize_streams(compose_song(98), key=4, seed=70))
    music.ingest(tmp_path / "songs")
    music.index(for_="covers")
    changed_id = write_song(tmp_path / "songs", 70, synthesize_streams(compose_song(97), seed=71))
    assert music.covers(UNCOVERED_ID, min_score=3)["track_id"].tolist() == [changed_id]
    music.ingest(tmp_path / "songs")
    with pytest.warns(MsdmineWarning, match="lacks 1 new or changed track;"):
        assert changed_id not in music.covers(UNCOVERED_ID, k=99)["track_id"].tolist()
    music.index(for_="covers")
    assert music.covers(UNCOVERED_ID, min_score=3).empty


def test_index_keeps_its_options(music):
    options = {"for_": "covers", "seed": 3, "where": f"track_id != '{IDS[0]}'"}
    first = music.index(**options)
    assert first["refitted"]
    assert music.index(for_="covers")["snapshot"] == first["snapshot"]
    assert music.index(for_="covers", reset=True)["refitted"]


def test_error_names_missing_index_or_cliques(music, msd_collection):
    with pytest.raises(InputError, match="index --for covers"):
        msd_collection.covers(IDS[0])
    with pytest.raises(InputError, match="has no cliques"):
        music.evaluate("covers")
    with pytest.raises(InputError, match="no two indexed recordings share"):
        music.evaluate("covers", label="title")


def test_evaluation_matches_query_ranks(music, attach_column):
    pairs = [(0, N_SONGS), (1, 2)]  # The second pair is labeled as covers, but is unrelated.
    attach_column("clique", {n: f"c{i}" for i, pair in enumerate(pairs) for n in pair})
    ranks = np.array(
        [
            music.covers(IDS[query], k=99)["track_id"].tolist().index(IDS[cover]) + 1
            for pair in pairs
            for query, cover in (pair, pair[::-1])
        ]
    )
    result = music.evaluate("covers")
    assert (result["queries"], result["first_is_cover"]) == (4, 0.5)
    assert result["map"] == pytest.approx(np.mean(1 / ranks))
    assert result["average_rank"] == pytest.approx(ranks.mean())
    assert music.evaluate("covers", shortlist=2)["shortlist_recall"] < result["shortlist_recall"]


def test_evaluation_counts_copies_once_and_states_its_protocol(music, attach_column):
    attach_column("clique", {n: f"song {n % N_SONGS}" for n in range(2 * N_SONGS)})
    attach_column("duplicate_group", {0: "group", N_SONGS: "group"})
    where = f"track_id != '{IDS[1]}'"
    result = music.evaluate("covers", method="vector", where=where, limit=5)
    assert (result["tracks"], result["queries"], result["where"]) == (N_INDEXED - 2, 5, where)
    assert (
        f"{N_INDEXED - 2} indexed recordings that pass the filter {where!r}" in result["protocol"]
    )
    assert f"a sample of 5 (seed 0) of the {2 * N_SONGS - 4} with a cover" in result["protocol"]


def test_training_cliques_are_not_evaluated(music, attach_column, monkeypatch):
    monkeypatch.setattr(clique_labels, "_MIN_TRAINING_PAIRS", 2)
    attach_column("clique", {n: f"work {n % N_SONGS}" for n in range(2 * N_SONGS)})
    training_count = music.index(for_="covers")["learned_cliques"]
    assert 0 < training_count < N_SONGS
    result = music.evaluate("covers", method="vector")
    assert result["cliques"] == N_SONGS - training_count
    assert f"outside the index's {training_count} training cliques" in result["protocol"]


def test_patterns_are_listed_drawn_and_reused(music, tmp_path):
    result = music.patterns(size=8, k=3, examples=2, output=tmp_path / "patterns.png")
    counts = [row["occurrences"] for row in result["patterns"]]
    assert counts == sorted(counts, reverse=True)
    assert (len(counts), len(result["examples"])) == (3, 6)
    assert (tmp_path / "patterns.png").read_bytes().startswith(b"\x89PNG")
    top = result["patterns"][0]
    single = music.patterns(pattern=top["pattern"], output=tmp_path / "tracks.csv")
    assert single["snapshot"] == result["snapshot"]
    assert sum(row["occurrences"] for row in single["examples"]) == top["occurrences"]
    assert len((tmp_path / "tracks.csv").read_text().splitlines()) == 1 + top["tracks"]
    with pytest.raises(UsageError, match="the last is 7"):
        music.patterns(pattern=8)
    with pytest.raises(UsageError, match="omit -k and --examples"):
        music.patterns(pattern=0, examples=2)
    with pytest.raises(UsageError, match=r"\.png"):
        music.patterns(output=tmp_path / "patterns.doc")


def test_update_counts_new_tracks_with_the_stored_patterns(music, tmp_path):
    before = music.patterns(size=8, bars=1)
    model = music.model("patterns")
    write_song(tmp_path / "new", 70, synthesize_streams(compose_song(70), seed=70))
    music.ingest(tmp_path / "new")
    snapshot = music.update()["snapshot"]
    after = music.patterns()
    assert (after["snapshot"], len(after["patterns"])) == (snapshot, 8)
    assert after["patches"] > before["patches"]
    np.testing.assert_array_equal(music.model("patterns").chroma, model.chroma)


@pytest.mark.extended
def test_cluster_matches_local_results(music):
    on_cluster = msdmine.open(music.url, workers=2, quiet=True)
    assert on_cluster.covers(all=True).equals(music.covers(all=True))

import json
import subprocess
import sys

import numpy as np
import pytest

import msdmine
from msdmine.errors import InputError, MsdmineWarning, UsageError
from tests.support.inputs import write_songs
from tests.support.interactions import generate_interactions
from tests.support.msd_songs import format_track_id

pytestmark = pytest.mark.filterwarnings("error:the index:msdmine.errors.MsdmineWarning")

N_PLAYED = 45  # Of the 60 songs. A song's genre is its number modulo 3.


def format_song_id(number):
    return f"SO{number:016d}"


def parse_numbers(identifiers):
    return {int(identifier[2:]) for identifier in identifiers}


def write_triplets(path, triplets):
    path.write_text("".join(f"{user}\t{item}\t{count}\n" for user, item, count in triplets))
    return path


@pytest.fixture(scope="module")
def triplets():
    """Each user plays six songs of one genre. Most fans of genre 0 also play a trackless item."""
    rng = np.random.default_rng(0)
    return [
        (f"user{user}", format_song_id(song), 1 + song % 4)
        for user in range(90)
        for song in rng.choice(np.arange(user % 3, N_PLAYED, 3), 6, replace=False)
    ] + [(f"user{user}", format_song_id(999), 1) for user in range(3, 90, 3)]


@pytest.fixture
def music(msd_collection, triplets, tmp_path):
    msd_collection.attach(write_triplets(tmp_path / "triplets.txt", triplets))
    msd_collection.index(for_="plays")
    return msd_collection


@pytest.fixture
def trackless_collection(tmp_path):
    return msdmine.open(tmp_path / "plays", create=True, quiet=True)


def attach_duplicate_groups(music, tmp_path, groups):
    rows = [f"{track_id},g{i}\n" for i, group in enumerate(groups) for track_id in group]
    (tmp_path / "groups.csv").write_text("track_id,duplicate_group\n" + "".join(rows))
    music.attach(tmp_path / "groups.csv")


def test_user_gets_new_items_of_their_genre_with_seeds(music, triplets):
    history = parse_numbers(item for user, item, _ in triplets if user == "user1")
    rows = music.recommend(user="user1", k=5)
    assert rows["rank"].tolist() == [1, 2, 3, 4, 5]
    assert set(rows["query"]) == {"user1"}
    assert parse_numbers(rows.track_id) <= set(range(1, N_PLAYED, 3)) - history
    for seeds in rows.because:
        assert seeds.size
        assert parse_numbers(seeds) <= history


def test_trackless_items_are_listed_unless_filtered(music):
    first = music.recommend(user="user0", k=1)
    assert first["item"].tolist() == [format_song_id(999)]
    assert first.track_id.isna().all()
    rows = music.recommend(user="user0", k=8, where="year >= 1990")
    assert len(rows) == 8
    assert set(rows.track_id) <= set(music.tracks(where="year >= 1990").track_id)


def test_playlist_accepts_track_ids_item_ids_and_words(music):
    rows = music.recommend(format_track_id(2), format_song_id(5), "artist 8 song 8", k=6)
    assert rows["rank"].tolist() == [1, 2, 3, 4, 5, 6]
    assert parse_numbers(rows.track_id) <= set(range(11, N_PLAYED, 3))


def test_unplayed_tracks_are_found_by_tags_and_have_null_scores(music):
    rows = music.recommend(user="user1", k=10, unplayed=0.2)
    unplayed = rows[rows.via == "likeness"]
    assert unplayed["rank"].tolist() == [5, 10]
    assert parse_numbers(unplayed.track_id) <= set(range(46, 60, 3))
    assert rows.score.isna().equals(rows.via == "likeness")
    played_only = music.recommend(user="user1", k=60, unplayed=0)
    assert rows.score.dropna().tolist() == played_only.score[:8].tolist()
    assert set(played_only.via) == {"plays", "popularity"}


def test_unplayed_seed_is_continued_by_content(music):
    rows = music.recommend(format_track_id(59), k=3)
    assert parse_numbers(rows.track_id) == {14, 29, 44}  # The tracks of the same artist.
    assert rows.score.between(0, 1.001).all()


def test_list_has_k_distinct_recordings_and_no_copy_of_a_seed(music, tmp_path):
    seed = format_track_id(1)
    played = music.recommend(seed, k=20, unplayed=0).track_id.tolist()
    unplayed = music.recommend(seed, k=15, unplayed=1).track_id.tolist()
    groups = [(seed, played[0]), played[1:7], (played[7], unplayed[0]), unplayed[1:3]]
    attach_duplicate_groups(music, tmp_path, groups)
    rows = music.recommend(seed, k=4, unplayed=0.5)
    assert rows.track_id[rows.via != "likeness"].tolist() == [played[1], played[7]]
    assert len(rows) == len(set(rows.track_id)) == 4
    assert not {seed, played[0]} & set(rows.track_id)
    for k in (4, 60):
        track_ids = set(music.recommend(seed, k=k, unplayed=0.5).track_id)
        assert [len(track_ids.intersection(group)) for group in groups] == [0, 1, 1, 1]


@pytest.mark.extended
def test_content_index_includes_sound_and_lyrics(music, tmp_path):
    lines = [f"{format_track_id(n)},1,{1 + n % 3}:4,4:1\n" for n in range(60)]
    (tmp_path / "mxm.txt").write_text("%road,blue,street,the\n" + "".join(lines))
    music.attach(tmp_path / "mxm.txt")
    music.index()
    assert music.index(for_="plays")["likeness"] == ["sound", "tags", "lyrics"]
    rows = music.recommend(user="user2", k=5, unplayed=1)
    assert parse_numbers(rows.track_id) == set(range(47, 60, 3))


def test_new_file_is_seeded_by_its_nearest_tracks(music, tmp_path):
    (song,) = write_songs(tmp_path / "new", [61])
    with pytest.raises(InputError, match="`msdmine index`"):
        music.recommend(song)
    music.index()
    rows = music.recommend(song, k=5, unplayed=0)
    assert {number % 3 for number in parse_numbers(rows.track_id)} == {61 % 3}
    assert set(rows.because.explode()) <= set(music.similar(song, k=3, raw=True).track_id)


def test_mismatched_track_is_not_linked_to_its_song(music, tmp_path):
    top = music.recommend(user="user1", k=1).iloc[0]
    (tmp_path / "mismatches.txt").write_text(f"ERROR: <{top['item']} {top.track_id}> A  !=  B\n")
    music.attach(tmp_path / "mismatches.txt")
    music.index(for_="plays")
    rows = music.recommend(user="user1", k=1)
    assert rows["item"].tolist() == [top["item"]]
    assert rows.track_id.isna().all()


def test_removed_track_is_excluded_until_reingested(music, song_directory, tmp_path):
    def list_ids():
        rows = music.recommend(user="user1", k=60)
        return set(rows.track_id.fillna(rows["item"]))

    all_ids = list_ids()
    removed_ids = {music.recommend(user="user1").track_id[0], format_track_id(58)}
    music.remove(*removed_ids)
    assert list_ids() == all_ids - removed_ids
    for user in ("new1", "new2"):
        music.attach(write_triplets(tmp_path / f"{user}.txt", [(user, format_song_id(999), 1)]))
        music.index(for_="plays")
        assert list_ids() == all_ids - removed_ids
    music.ingest(song_directory, retry=True)
    music.index(for_="plays")
    assert list_ids() == all_ids


def test_new_or_changed_track_is_unlisted_with_a_warning_until_indexed(music, tmp_path):
    def is_listed():
        return format_track_id(61) in set(music.recommend(user="user1", k=99).track_id)

    for seed in (0, 1):
        write_songs(tmp_path / "new", [61], seed=seed)
        music.ingest(tmp_path / "new")
        with pytest.warns(MsdmineWarning, match="lacks 1 new or changed track; .* --for plays"):
            assert not is_listed()
        music.index(for_="plays")
        assert is_listed()


def test_all_matches_single_queries(music):
    rows = music.recommend(all=True, k=3)
    assert len(rows) == 90 * 3
    expected = music.recommend(user="user7", k=3)["item"].tolist()
    assert rows[rows["query"] == "user7"]["item"].tolist() == expected


def test_index_keeps_its_options(music, tmp_path):
    music.index(for_="plays", method="neighbours", seed=5)
    music.attach(write_triplets(tmp_path / "other.txt", [("a", "b", 1)]), kind="plays", as_="other")
    snapshot_count = len(music.snapshots())
    result = music.index(for_="plays")
    assert (result["method"], result["plays"]) == ("neighbours", "plays")
    assert len(music.snapshots()) == snapshot_count


def test_update_refits_on_new_plays_with_the_stored_method(music, tmp_path):
    music.index(for_="plays", method="popularity")
    new_plays = [(f"fan{user}", format_song_id(50), 1) for user in range(80)]
    music.attach(write_triplets(tmp_path / "new.txt", new_plays))
    with pytest.warns(MsdmineWarning, match="the attached plays 'plays' have changed"):
        music.recommend(user="user1")
    music.update()
    first = music.recommend(user="user1", k=1)
    assert (first["item"].tolist(), first.via.tolist()) == ([format_song_id(50)], ["popularity"])


def test_invalid_arguments_are_named(music, terminal):
    result = terminal("recommend", "--user", "nobody", "--user", "user1", "-c", music.url, "--json")
    assert result.status == 1
    assert "nobody: no user has this id" in result.err
    assert len(json.loads(result.out)) == 10
    with pytest.raises(UsageError, match="give one of"):
        music.recommend(format_track_id(1), user="user1")
    with pytest.raises(UsageError, match="did you mean 'neighbours'"):
        music.index(for_="plays", method="neighbors")


def test_ineffective_options_are_refused(trackless_collection, triplets, tmp_path):
    music, path = trackless_collection, write_triplets(tmp_path / "triplets.txt", triplets)
    music.attach(path)
    music.index(for_="plays", method="popularity")
    with pytest.raises(UsageError, match="the index has no sound, tags or lyrics"):
        music.recommend(user="user1", unplayed=0.5)
    with pytest.raises(UsageError, match="no option 'where'"):
        music.index(for_="plays", where="year > 0")
    with pytest.raises(InputError, match="--method artists needs"):
        music.index(for_="plays", method="artists")
    with pytest.raises(InputError, match="--method artists needs"):
        music.evaluate("recommend", method="artists")
    with pytest.raises(UsageError, match="omit it with --hidden"):
        music.evaluate("recommend", hidden=path, share=0.5)


def test_error_names_missing_plays(msd_collection):
    with pytest.raises(InputError, match="attach TRIPLETS"):
        msd_collection.recommend(user="a")
    with pytest.raises(InputError, match="attach TRIPLETS"):
        msd_collection.index(for_="plays")


def test_query_imports_no_heavy_library(music):
    script = (
        "import sys; from msdmine import cli; status = cli.run_cli(sys.argv[1:]); "
        "heavy = {'pandas', 'numba', 'scipy', 'sklearn', 'dask'} & sys.modules.keys(); "
        "sys.exit(status or ', '.join(heavy) or 0)"
    )
    command = [sys.executable, "-c", script, "recommend", "--user", "user1", "-c", music.url]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def test_evaluation_matches_hand_computed_average_precision(trackless_collection, tmp_path):
    """The popularity order is a, b, c, d. Ann has played a, so her list is b, c, d."""
    music = trackless_collection
    training = [(f"u{n}", item, 1) for n in range(4) for item in "abcd"[: n + 1]]
    music.attach(write_triplets(tmp_path / "training.txt", training))
    files = {
        "visible": write_triplets(tmp_path / "visible.txt", [("ann", "a", 1), ("ann", "d", 1)]),
        "hidden": write_triplets(tmp_path / "hidden.txt", [("ann", item, 1) for item in "bdx"]),
    }
    with pytest.warns(MsdmineWarning, match="removed 1 hidden play from the visible"):
        result = music.evaluate("recommend", method="popularity", **files)
        assert music.evaluate("recommend", method="popularity", k=2, **files)["map"] == 1 / 2
    assert result["map"] == pytest.approx((1 / 1 + 2 / 3) / 3)
    assert result["unplayed"] == {"plays": 1, "of_tracks": 0}
    assert result["protocol"].startswith("3 plays of 1 user hidden (--hidden)")


def test_evaluation_warns_when_blend_falls_back(trackless_collection, tmp_path):
    plays = [(f"u{user}", item, 1) for user in range(5) for item in "abcd"]
    trackless_collection.attach(write_triplets(tmp_path / "plays.txt", plays))
    with pytest.warns(MsdmineWarning, match="too few plays to fit blend's reranker"):
        result = trackless_collection.evaluate("recommend", share=0.4, seed=2)
    assert [row["method"] for row in result["methods"]] == ["blend", "neighbours", "popularity"]
    assert "4 plays of 2 users hidden (random halves of histories, seed 2)" in result["protocol"]


def test_unplayed_tracks_are_evaluated_separately(music, tmp_path):
    hidden_plays = [("user1", format_song_id(n), 1) for n in (46, 49)]
    hidden = write_triplets(tmp_path / "hidden.txt", hidden_plays)
    result = music.evaluate("recommend", hidden=hidden, k=10)
    methods = [row["method"] for row in result["methods"]]
    assert methods == ["blend", "neighbours", "artists", "popularity"]
    assert result["map"] == 0
    assert result["unplayed"]["of_tracks"] == 2
    assert result["unplayed"]["recall"] == 1


@pytest.mark.extended
def test_blend_beats_baselines_without_tracks(trackless_collection, tmp_path):
    music, plays = trackless_collection, generate_interactions(1500, 600, 30_000)
    triplets = zip(plays.users, plays.items, plays.counts.astype(int), strict=True)
    music.attach(write_triplets(tmp_path / "plays.txt", triplets))
    blend, neighbors, popularity = (row["map"] for row in music.evaluate("recommend")["methods"])
    assert blend > neighbors > popularity
    music.index(for_="plays", method="neighbours")
    assert len(music.recommend(str(plays.items[0]), k=4)) == 4


@pytest.mark.extended
def test_cluster_matches_local_results(music):
    expected = music.recommend(all=True)
    on_cluster = msdmine.open(music.url, workers=2, quiet=True)
    on_cluster.index(for_="plays", refit=True)
    assert on_cluster.recommend(all=True)["item"].equals(expected["item"])

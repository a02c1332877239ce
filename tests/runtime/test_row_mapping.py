import numpy as np

import msdmine
from msdmine.runtime.row_mapping import RowMapping, get_track_identities
from tests.support.inputs import write_songs


def test_mapping_follows_removed_changed_and_new_tracks(tmp_path):
    collection = msdmine.open(tmp_path / "collection", create=True, quiet=True)
    paths = write_songs(tmp_path / "songs", range(5))
    collection.ingest(tmp_path / "songs")
    snapshot = collection.open_context().snapshot
    identities, indexed_ids = (
        get_track_identities(snapshot),
        snapshot.tracks["track_id"].to_pylist(),
    )
    assert RowMapping.from_identities(snapshot, identities).track_rows is None

    collection.remove(paths[0].stem)
    write_songs(tmp_path / "songs", [1, 5], segments=77)
    collection.ingest(tmp_path / "songs")
    context = collection.open_context()
    mapping = RowMapping.from_identities(context.snapshot, identities)
    track_ids = context.snapshot.tracks["track_id"].to_pylist()
    unchanged_ids = [path.stem for path in paths[2:]]

    expected_rows = [track_ids.index(i) if i in unchanged_ids else -1 for i in indexed_ids]
    expected_entries = [indexed_ids.index(i) if i in unchanged_ids else -1 for i in track_ids]
    assert mapping.to_track_rows(np.arange(5)).tolist() == expected_rows
    assert mapping.to_entries(np.arange(5)).tolist() == expected_entries
    entry_mask = mapping.to_entry_mask(np.array(track_ids) != unchanged_ids[0])
    assert sorted(np.array(indexed_ids)[entry_mask]) == unchanged_ids[1:]
    mapping.warn_if_incomplete(context, "msdmine index")
    assert context.warnings == ["the index lacks 2 new or changed tracks; run `msdmine index`"]

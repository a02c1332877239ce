import numpy as np
import pyarrow as pa
import pytest

from msdmine.errors import InputError, UsageError
from msdmine.store.column_ownership import check_step_columns
from tests.support.annotations import AnnotatedCollection


@pytest.fixture
def library(tmp_path):
    """Files `a` and `b`, an attached column `mood`, and a column `score` of `train first`."""
    library = AnnotatedCollection(tmp_path)
    library.write_clip("a.flac", 0, genre="Rock")
    library.write_clip("b.flac", 1, genre="Rock")
    library.ingest_music()
    library.attach_file("file,mood\na.flac,calm\n")
    transaction = library.begin_transaction()
    transaction.set_columns({"score": np.ones(2)}, owner="train first")
    transaction.commit("train")
    return library


def test_step_cannot_write_or_drop_columns_of_other_owners(library):
    transaction = library.begin_transaction()
    messages = {
        "mood": "attached values; choose another name with --name, or .*--undo --columns mood",
        "genre": "values from the source files",
        "source_status": "reserved",
        "score": "`train first` owns it; choose another name with --name",
    }
    for name, message in messages.items():
        with pytest.raises(UsageError, match=message):
            check_step_columns(transaction.manifest, [name], owner="train second")
        with pytest.raises(UsageError, match=message):
            transaction.set_columns({name: np.zeros(2)}, owner="train second")
        with pytest.raises(UsageError, match=message):
            transaction.drop_columns([name], owner="train second")
    transaction.set_columns({"score": np.ones(2)}, owner="train first")
    assert not transaction.has_changes

    transaction.drop_columns(["score", "absent"], owner="train first")
    assert "score" not in transaction.tracks.column_names
    assert transaction.manifest.added_columns == {"mood": "attach"}


def test_attach_cannot_write_step_or_store_columns(library):
    with pytest.raises(InputError, match="`train first` owns the column 'score'"):
        library.attach_file("file,score\na.flac,5\n")
    with pytest.raises(UsageError, match="'source_status' is reserved"):
        library.attach_file("file,state\na.flac,missing\n", as_="source_status")


def test_step_cells_survive_a_retag_but_not_new_audio(library):
    library.write_clip("a.flac", 0, genre="Jazz")
    library.write_clip("b.flac", 7, genre="Rock")
    library.ingest_music()
    assert library.read_column("score") == {"a": 1}


def test_equal_values_do_not_change_the_transaction(library):
    transaction, rows = library.begin_transaction(), np.arange(2)
    transaction.update_file_columns(rows, {"genre": pa.array(["Rock"] * 2), "year": pa.nulls(2)})
    transaction.update_store_columns(rows, {"source_status": pa.nulls(2, pa.string())})
    assert not transaction.has_changes

import pytest
from sklearn.metrics import balanced_accuracy_score

from msdmine.errors import InputError, MsdmineWarning, UsageError
from tests.support.msd_songs import get_genre_name


def test_stored_model_is_scored_and_its_overlap_is_counted(music, attach_column, read_column):
    # Artists 0 to 2 are unseen. Of artist 3's four songs, only song 3 is a training track.
    splits = ["test" if n % 15 < 3 else "mixed" if n % 15 == 3 else "train" for n in range(60)]
    attach_column("split", splits)
    music.train(method="gaussian-svm", where="split == 'train' or title == 'Song 3'")
    result = music.evaluate("classify", model="genre", where="split == 'test'")
    is_test = read_column("split") == "test"
    labels = read_column("genre")[is_test], read_column("genre_predicted")[is_test]
    assert result["balanced_accuracy"] == round(balanced_accuracy_score(*labels), 4)
    assert (result["tracks"], result["trained_tracks"], result["trained_group_tracks"]) == (
        12,
        0,
        0,
    )
    assert "warnings" not in result
    with pytest.warns(MsdmineWarning, match="1 of the 4 test tracks, and on the artist of 4"):
        music.evaluate("classify", model="genre", where="split == 'mixed'")

    attach_column("style", [get_genre_name(1).upper(), "polka"])
    with pytest.warns(MsdmineWarning, match="cannot predict 1 value of the label, such as polka"):
        result = music.evaluate("classify", model="genre", label="style")
    totals = {name: sum(row.values()) for name, row in result["confusion_matrix"].items()}
    assert totals == {"hip hop": 0, "jazz": 1, "rock": 0, "polka": 1}
    with pytest.raises(InputError, match="no value of artist is a class of model genre"):
        music.evaluate("classify", model="genre", label="artist")
    with pytest.raises(UsageError, match="does not use --folds"):
        music.evaluate("classify", model="genre", folds=3)

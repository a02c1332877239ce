import json
import shutil

import pandas as pd
import pyarrow as pa
import pytest

import msdmine
from msdmine.classifiers.classifier import Classifier
from msdmine.errors import InputError
from msdmine.runtime.output import as_table
from tests.formats.make_sample import SAMPLE_DIRECTORY
from tests.support.msd_songs import format_track_id


def test_fitted_model_wins_over_attached_table_of_same_name(
    msd_collection, song_directory, tmp_path
):
    music, lyrics = msd_collection, tmp_path / "mxm_dataset.txt"
    with pytest.raises(InputError, match="has no model"):
        music.export("model", output=tmp_path / "model.json")
    lyrics.write_text(f"%moon,june\n{format_track_id(7)},1,1:3,2:5\n")
    music.attach(song_directory.parent / "labels.csv", lyrics)
    assert isinstance(music.model("lyrics"), pa.Table)
    music.train(name="lyrics", method="gmm", components=2)
    assert isinstance(music.model("lyrics"), Classifier)
    assert isinstance(music.model("table lyrics"), pa.Table)
    music.export("model", output=tmp_path / "only.json")
    music.export("model", model="classifier lyrics", output=tmp_path / "named.json")
    assert (tmp_path / "only.json").read_text() == (tmp_path / "named.json").read_text()


@pytest.mark.parametrize("store_format", [1, 2])
def test_genre_model_loads_after_mine_with_attach(store_format, song_directory, terminal, tmp_path):
    path, output = tmp_path / "collection", tmp_path / "genre.json"
    if store_format == 1:
        shutil.copytree(SAMPLE_DIRECTORY / "1/msd", path)
    else:
        labels = song_directory.parent / "labels.csv"
        music = msdmine.open(path, create=True, quiet=True)
        music.mine(song_directory, attach=labels, method="gmm", components=2, words=8)
    music = msdmine.open(path, quiet=True)
    assert set(music.model("genre").classes) == set(music.tracks().genre.dropna())
    assert terminal("export", "model", "--model", "genre", "-o", output, "-c", path).status == 0
    assert json.loads(output.read_text())["model"]["class"] == "classifier"
    assert "displaced" not in f"{music.info()['models']} {music._repr_html_()}"


def test_models_lists_stored_options_and_version(
    msd_collection, song_directory, terminal, tmp_path
):
    music = msd_collection
    music.index()
    for name, read_table in (("models.parquet", pd.read_parquet), ("models.csv", pd.read_csv)):
        assert terminal("models", "-c", music.url, "-o", tmp_path / name).status == 0
        assert read_table(tmp_path / name).msdmine_version.tolist() == [msdmine.__version__]
    music.attach(song_directory.parent / "labels.csv")
    music.codebook(words=8, where="year > 0")
    rows = {row["kind"]: row for row in music.models().to_dict("records")}
    assert rows["codebook"]["options"] == {"words": 8, "where": "year > 0"}
    assert rows["codebook"]["msdmine_version"] == msdmine.__version__
    assert rows["codebook"]["details"]["words"] == 8
    assert rows["attachment"]["options"] is None
    assert "words 8" in terminal("models", "-c", music.url).out


@pytest.mark.parametrize("options", [[{}, None], [{"gamma": 1}, {"gamma": "auto"}]])
def test_options_without_common_struct_type_become_json(options):
    cells = as_table([{"options": value} for value in options])["options"].to_pylist()
    assert [cell and json.loads(cell) for cell in cells] == options

import csv

from hypothesis import given
from hypothesis import strategies as st

from msdmine.sources.annotations.files import ReadOptions, read_annotation_file
from tests.support.msd_songs import format_track_id

A = format_track_id(0)
CELLS = st.text(
    st.characters(exclude_categories=["Cc", "Cs"]) | st.sampled_from(',;"\n'), max_size=8
)


@given(cells=st.lists(CELLS, min_size=1, max_size=5), delimiter=st.sampled_from(",;\t|"))
def test_csv_module_output_round_trips(tmp_path_factory, cells, delimiter):
    path = tmp_path_factory.mktemp("csv") / "labels.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [("track_id", "note"), *((A, cell) for cell in cells)]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    (labels,) = read_annotation_file(str(path), {}, ReadOptions())
    assert labels.table["note"].to_pylist() == [cell.strip() for cell in cells]

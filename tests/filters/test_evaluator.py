import operator
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msdmine.errors import UsageError
from msdmine.filters.evaluator import evaluate_filter

TABLE = pa.table(
    {
        "artist": ["Nirvana", "Bjo\u0308rk", None, "Guns N' Roses"],
        "year": pa.array([1991, 1997, None, 1987], pa.int32()),
        "steadiness": pa.array([0.3, 0.9, 0.5, None], pa.float32()),
        "genre": pa.array(["rock", "pop", "rock", None]).dictionary_encode(),
        "genre_predicted": ["rock", "rock", None, "rock"],
        "tags": [["Grunge", "90s"], [], None, ["hard rock", "90s"]],
        "my rating": [5.0, float("nan"), 1.0, None],
        "live": [True, False, None, False],
        "nothing": pa.nulls(4),
    }
)


@pytest.mark.parametrize(
    ("expression", "expected_rows"),
    [
        ("year >= 1990", [0, 1]),
        ("not year >= 1990", [3]),
        ("year != 1991", [1, 3]),
        ("year < 1991.5", [0, 3]),
        ("year < 99999999999999999999", [0, 1, 3]),
        ("1990 <= year < 1995", [0]),
        ("year = 1991 OR year IS NULL", [0, 2]),
        ("year is not null and artist <> 'Nirvana'", [1, 3]),
        ("year == null", [2]),
        ("year in (1987, 1991.0)", [0, 3]),
        ("year not in [1987]", [0, 1]),
        ("year in ()", []),
        ("genre in ('rock', \"jazz\")", [0, 2]),
        ("genre != genre_predicted", [1]),
        ("steadiness == 0.3", [0]),
        ("artist == 'Björk'", [1]),
        ("artist contains 'BJÖ'", [1]),
        ("artist contains '.*'", []),
        ("artist == 'Guns N'' Roses' and artist == 'Guns N\\' Roses'", [3]),
        ("artist not contains 'a'", [1, 2, 3]),
        ("tags contains 'grunge'", [0]),
        ("tags contains 'rock'", []),
        ("'90s' in tags", [0, 3]),
        ("not tags contains '90s'", [1, 2]),
        ("`my rating` is null", [1, 3]),
        ("live", [0]),
        ("not live", [1, 3]),
        ("nothing == 1 or nothing contains 'a'", []),
        ("year < 1990 or year > 1995 and genre == 'rock'", [3]),
        ("(year < 1990 or year > 1995) and genre == 'pop'", [1]),
    ],
)
def test_filter_selects_expected_rows(expression, expected_rows):
    chunked_table = pa.concat_tables([TABLE.slice(0, 1), TABLE.slice(1)])
    assert np.flatnonzero(evaluate_filter(TABLE, expression)).tolist() == expected_rows
    assert np.flatnonzero(evaluate_filter(chunked_table, expression)).tolist() == expected_rows
    assert len(evaluate_filter(pa.Table.from_batches([], TABLE.schema), expression)) == 0


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("yaer > 1990", "no column 'yaer'; did you mean 'year'"),
        ("genre == rock", "Text goes in quotes: 'rock'"),
        ("year == '1990'", "'year' holds numbers"),
        ("year contains 1", "needs text or lists"),
        ("tags == 'rock'", "write tags contains"),
        ("year", "compare it with a value"),
        ("'year' > 1990", "a column is needed"),
        ("artist == 'open", "never closed"),
        ("year > 1 && live", "'&' at character 10"),
        ("(year > 1", r"expected '\)'"),
        ("", "found the end"),
        ("__import__('os').getcwd()", "expected one of"),
        ("artist.upper() == 'A'", "expected one of"),
        ("(" * 60 + "live" + ")" * 60, "more than 50 levels"),
        ("not " * 60 + "live", "more than 50 levels"),
        ("live or " * 20_000 + "live", "the limit is 100,000"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_filter_raises_usage_error(expression, message):
    with pytest.raises(UsageError, match=message):
        evaluate_filter(TABLE, expression)


COMPARATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
GRID = [{"a": a, "b": b} for a in (0, 1, 2, None) for b in (0, 1, 2, None)]
UNKNOWN = 0.5  # Between false and true, so that `and` is the minimum and `or` the maximum.


def build_comparison(name, comparator, number):
    truth_values = [
        UNKNOWN if row[name] is None else COMPARATORS[comparator](row[name], number) for row in GRID
    ]
    return f"{name} {comparator} {number}", np.array(truth_values, float)


def combine_expressions(inner):
    return st.one_of(
        inner.map(lambda x: (f"not ({x[0]})", 1 - x[1])),
        st.builds(lambda x, y: (f"({x[0]}) and ({y[0]})", np.minimum(x[1], y[1])), inner, inner),
        st.builds(lambda x, y: (f"({x[0]}) or ({y[0]})", np.maximum(x[1], y[1])), inner, inner),
    )


COMPARISONS = st.builds(
    build_comparison, st.sampled_from("ab"), st.sampled_from(list(COMPARATORS)), st.integers(0, 2)
)


@given(st.recursive(COMPARISONS, combine_expressions, max_leaves=8))
def test_logic_is_three_valued(case):
    expression, truth_values = case
    assert (
        evaluate_filter(pa.Table.from_pylist(GRID), expression).tolist()
        == (truth_values == 1).tolist()
    )


KEYWORDS = ["and", "or", "not", "in", "is", "null", "contains", "true"]
TOKENS = [*TABLE.column_names, *KEYWORDS, *"()[],<=", "!="]


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*TOKENS, "1", "1e999", "'a'"]) | st.text(max_size=3), max_size=6))
def test_arbitrary_input_returns_mask_or_raises_usage_error(tokens):
    try:
        mask = evaluate_filter(TABLE, " ".join(tokens))
    except UsageError as error:
        assert "--where" in str(error)
    else:
        assert mask.shape == (4,)


@given(st.text())
def test_any_text_can_be_quoted(text):
    quoted = text.replace("\\", "\\\\").replace("'", "''")
    table = pa.table({"title": [text, text + "x"]})
    assert evaluate_filter(table, f"title == '{quoted}'").tolist() == [True, False]


def test_filtering_does_not_import_pandas(tmp_path):
    with pa.ipc.new_file(tmp_path / "table", TABLE.schema) as writer:
        writer.write_table(TABLE)
    expression = (
        "year in (1, 2) or genre == 'a' or tags contains 'b' or artist contains 'é' "
        "or not live or year is null or steadiness < 1"
    )
    script = (
        "import sys, pyarrow as pa; from msdmine.filters.evaluator import evaluate_filter; "
        "evaluate_filter(pa.ipc.open_file(sys.argv[1]).read_all(), sys.argv[2]); "
        "sys.exit('pandas' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "table", expression], check=True)

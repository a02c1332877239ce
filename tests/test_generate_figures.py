"""Filling the manual's figure regions from saved benchmark results."""

from pathlib import Path

import pytest

from docs import generate_figures
from docs.generate_figures import fill_regions

PAGE = Path("page.md")
SOURCE = "Command: `make bench`. Measured 2030-01-02 on 2 x CPU, Python 3.14.0."


def make_row(label, value, unit="", baselines=(), column="", key=""):
    fields = {"label": label, "value": value, "unit": unit, "column": column, "key": key}
    return fields | {"baselines": dict(baselines)}


def make_results(**tables):
    result = {"command": "make bench", "date": "2030-01-02", "hardware": "2 x CPU"}
    result["python"] = "3.14.0"
    result["tables"] = [
        {"name": name, "caption": f"About {name}.", "label_heading": "Job", "rows": rows}
        for name, rows in tables.items()
    ]
    return {"fit": result}


def make_region(name, body=""):
    return f"<!-- figures: {name} -->\n{body}<!-- /figures -->\n"


RESULTS = make_results(
    speed=[
        make_row("Fit", 2.0, "s", {"absent": None, "slow": 2500.4, "fast": 1.0}, key="fit"),
        make_row("Score", 30.0, "M frames/s", {"slow": 10.0}),
        make_row("Accuracy", 0.75, baselines={"slow": 0.5}),
    ],
    matrix=[
        make_row("a", 1200, column="Tasks"),
        make_row("a", 12.34, "%", column="Error"),
        make_row("b", 5.0, "%", column="Error"),
    ],
)


def test_region_is_replaced_with_one_figure_per_cell():
    pages = {PAGE: f"Before\n{make_region('fit', '| stale |\n')}After\n"}
    filled = fill_regions(pages, RESULTS)
    expected_body = f"""
About speed.

| Job | msdmine | Baseline | Baseline result | Speedup |
| --- | --- | --- | --- | --- |
| Fit | 2.00 s | absent | not measured |  |
|  |  | slow | 2,500 s | 1,250x |
|  |  | fast | 1.00 s | 0.500x |
| Score | 30.0 M frames/s | slow | 10.0 M frames/s | 3.00x |
| Accuracy | 0.750 | slow | 0.500 |  |

About matrix.

| Job | Tasks | Error |
| --- | --- | --- |
| a | 1,200 | 12.3% |
| b |  | 5.0% |

{SOURCE}

"""
    assert filled == {PAGE: f"Before\n{make_region('fit', expected_body)}After\n"}
    assert fill_regions(filled, RESULTS) == filled


def test_headline_shows_declared_rows_with_first_measured_baseline(monkeypatch):
    monkeypatch.setattr(generate_figures, "HEADLINE_ROWS", [("fit", "fit")])
    text = fill_regions({PAGE: make_region("headline") + make_region("fit/matrix")}, RESULTS)[PAGE]
    assert "| Fit | 2.00 s | slow | 2,500 s | 1,250x |\n\n" in text
    assert "Score" not in text
    monkeypatch.setattr(generate_figures, "HEADLINE_ROWS", [("fit", "other")])
    with pytest.raises(ValueError, match="0 rows with key 'other'"):
        fill_regions({PAGE: make_region("headline")}, RESULTS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_region("other"), "other has no saved results"),
        (make_region("fit/other"), "has no table other"),
        (make_region("fit") + make_region("fit/speed"), "fit/speed is already in page.md"),
        ("<!-- figures: fit/speed -->\nProse\n" + make_region("fit/matrix"), "has no `<!-- /fig"),
    ],
)
def test_invalid_region_is_an_error(text, message):
    with pytest.raises(ValueError, match=message):
        fill_regions({PAGE: text}, RESULTS)

"""Fill the marked regions of the Markdown pages with tables from `benchmarks/results.json`.

A region runs from a line `<!-- figures: NAME -->` to a line `<!-- /figures -->`. NAME is a
benchmark (all its tables), `BENCHMARK/TABLE` (one table) or `headline`. `benchmarks/results.py`
defines the fields of a table and a row.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

type Record = Mapping[str, Any]

ROOT = Path(__file__).parents[1]
RESULTS_PATH = ROOT / "benchmarks" / "results.json"

# The benchmark and the key of each row in the `headline` region.
HEADLINE_ROWS = (
    ("em", "iteration"),
    ("msd", "ingest"),
    ("audio", "mp3"),
    ("mine", "gmm"),
    ("nightly", "nightly"),
    ("million", "similar"),
    ("genre", "Emotify"),
    ("neighbours", "Emotify"),
)

_REGION = re.compile(
    r"^<!-- figures: (?P<name>\S+) -->\n(?:(?!<!-- /?figures).*\n)*(?P<end><!-- /figures -->)?",
    re.MULTILINE,
)


def generate_files() -> dict[Path, str]:
    """Return the text of each page by path, with its regions filled."""
    paths = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    results = json.loads(RESULTS_PATH.read_text())
    return fill_regions({path: path.read_text() for path in paths}, results)


def fill_regions(pages: Mapping[Path, str], results: Record) -> dict[Path, str]:
    """Return `pages` with their regions filled. Each table may appear in only one region."""
    page_by_table: dict[str, Path] = {}

    def fill_page(path: Path) -> str:
        def fill_region(match: re.Match[str]) -> str:
            name = match["name"]
            if not match["end"]:
                raise ValueError(f"{path.name}: region {name} has no `<!-- /figures -->` line")
            if name == "headline":
                text = _format_headline(results)
            else:
                benchmark, tables = _select_tables(results, name)
                for table_name in (f"{benchmark}/{table['name']}" for table in tables):
                    if other_path := page_by_table.get(table_name):
                        raise ValueError(
                            f"{path.name}: table {table_name} is already in {other_path.name}; "
                            "link to it instead"
                        )
                    page_by_table[table_name] = path
                text = format_benchmark({**results[benchmark], "tables": tables})
            return f"<!-- figures: {name} -->\n\n{text}\n\n{match['end']}"

        return _REGION.sub(fill_region, pages[path])

    return {path: fill_page(path) for path in pages}


def format_benchmark(result: Record) -> str:
    """Return one benchmark's tables, followed by its command and hardware."""
    blocks = []
    for table in result["tables"]:
        rows = table["rows"]
        format_rows = _format_matrix if rows[0]["column"] else _format_comparison
        blocks += [table["caption"], format_rows(rows, table["label_heading"])]
    source = f"Command: `{result['command']}`. Measured {result['date']} on {_get_host(result)}."
    return "\n\n".join([*blocks, source])


def _get_host(result: Record) -> str:
    return f"{result['hardware']}, Python {result['python']}"


def _select_tables(results: Record, name: str) -> tuple[str, list[Record]]:
    benchmark, _, table_name = name.partition("/")
    if benchmark not in results:
        raise ValueError(
            f"benchmark {benchmark} has no saved results; "
            f'run `make bench ARGS="{benchmark} --data DATA --save"`'
        )
    tables = results[benchmark]["tables"]
    if selected := [table for table in tables if table_name in ("", table["name"])]:
        return benchmark, selected
    names = ", ".join(table["name"] for table in tables)
    raise ValueError(f"benchmark {benchmark} has no table {table_name}; its tables are {names}")


def _format_headline(results: Record) -> str:
    """Return the table of `HEADLINE_ROWS`, each with only its first measured baseline."""
    rows = []
    for benchmark, key in HEADLINE_ROWS:
        _, tables = _select_tables(results, benchmark)
        matches = [row for table in tables for row in table["rows"] if row["key"] == key]
        if len(matches) != 1:
            raise ValueError(
                f"benchmark {benchmark} saved {len(matches)} rows with key {key!r}, not 1; "
                "run it with --data, or edit HEADLINE_ROWS"
            )
        measured = [item for item in matches[0]["baselines"].items() if item[1] is not None]
        rows.append({**matches[0], "baselines": dict(measured[:1])})
    names = " ".join(dict.fromkeys(benchmark for benchmark, _ in HEADLINE_ROWS))
    hosts = dict.fromkeys(_get_host(results[benchmark]) for benchmark, _ in HEADLINE_ROWS)
    source = f'Command: `make bench ARGS="{names} --data DATA"`. Measured on {"; ".join(hosts)}.'
    return f"{_format_comparison(rows, 'Measurement')}\n\n{source}"


def _format_comparison(rows: Sequence[Record], label_heading: str) -> str:
    """Return one line per row and baseline, without the columns that are empty."""
    lines = []
    for row in rows:
        cells = [row["label"], _format_value(row["value"], row["unit"])]
        if not row["baselines"]:
            lines.append([*cells, "", "", ""])
        for name, value in row["baselines"].items():
            speedup = _format_speedup(row["value"], value, row["unit"])
            lines.append([*cells, name, _format_value(value, row["unit"]), speedup])
            cells = ["", ""]
    headings = [label_heading, "msdmine", "Baseline", "Baseline result", "Speedup"]
    used_columns = [index for index in range(len(headings)) if any(line[index] for line in lines)]
    return _format_markdown([line[index] for index in used_columns] for line in [headings, *lines])


def _format_matrix(rows: Sequence[Record], label_heading: str) -> str:
    """Return one line per distinct `label`, and one column per distinct `column`."""
    cells = {
        (row["label"], row["column"]): _format_value(row["value"], row["unit"]) for row in rows
    }
    labels, columns = (dict.fromkeys(names) for names in zip(*cells, strict=True))
    lines = [[label, *(cells.get((label, column), "") for column in columns)] for label in labels]
    return _format_markdown([[label_heading, *columns], *lines])


def _format_markdown(lines: Iterable[Sequence[str]]) -> str:
    headings, *body = lines
    return "\n".join(
        f"| {' | '.join(cell.replace('|', r'\|') for cell in line)} |"
        for line in [headings, ["---"] * len(headings), *body]
    )


def _format_speedup(value: float, baseline: float | None, unit: str) -> str:
    """Return the ratio of two times or two rates. Other units have no speedup."""
    if not (value and baseline):
        return ""
    if unit.endswith("/s"):
        return f"{_format_number(value / baseline)}x"
    return f"{_format_number(baseline / value)}x" if unit in ("s", "ms") else ""


def _format_value(value: float | None, unit: str) -> str:
    if value is None:
        return "not measured"
    if isinstance(value, int):
        number = f"{value:,}"
    elif unit == "%":
        number = f"{value:.1f}"
    else:
        number = _format_number(value) if unit else f"{value:.3f}"
    return f"{number}{'' if unit in ('', '%', 'x') else ' '}{unit}"


def _format_number(value: float) -> str:
    """Round to three significant digits, but keep all digits before the decimal point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


if __name__ == "__main__":
    for page_path, page_text in generate_files().items():
        page_path.write_text(page_text)

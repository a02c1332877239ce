"""The tables that benchmarks produce, and the file that `docs/generate_figures.py` reads."""

import json
import os
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil

_RECORDED_PACKAGES = {
    *("msdmine", "av", "dask", "faiss-cpu", "h5py", "numba", "numpy", "pyarrow", "scipy"),
    *("audfprint2", "dask-ml", "essentia", "gmmx", "implicit", "librosa", "pymusly"),
    *("onnxruntime", "scikit-learn", "sonara", "torch", "transformers"),
}


@dataclass(frozen=True)
class Row:
    """One measurement.

    Attributes
    ----------
    unit
        "s", "ms" and units that end in "/s" get a speedup. A unitless score has "".
    baselines
        The same measurement by baseline name. `None` marks a baseline that was not run.
    column
        Makes the table a matrix of labels by columns. Set it on all of a table's rows or on none.
    key
        Identifies the row in `docs.generate_figures.HEADLINE_ROWS`.
    """

    label: str
    value: float
    unit: str = ""
    baselines: Mapping[str, float | None] = field(default_factory=dict)
    column: str = ""
    key: str = ""


@dataclass(frozen=True)
class Table:
    """Rows that are displayed together. `caption` states their inputs and protocol."""

    name: str
    caption: str
    rows: Sequence[Row]
    label_heading: str = "Measurement"


def skip_baseline(name: str, package: str) -> dict[str, float | None]:
    """Return the `Row.baselines` entry for a baseline whose `package` is not installed."""
    return {f"{name} (`{package}` is not installed)": None}


def create_result(command: str, tables: Sequence[Table]) -> dict[str, Any]:
    """Return a benchmark's entry in the results file."""
    versions = {package.name.lower(): package.version for package in distributions()}
    return {
        "command": command,
        "date": date.today().isoformat(),
        "hardware": _describe_hardware(),
        "python": platform.python_version(),
        "libraries": {name: versions[name] for name in sorted(_RECORDED_PACKAGES & set(versions))},
        "tables": [asdict(table) for table in tables],
    }


def save_result(path: Path, name: str, result: Mapping[str, Any]) -> None:
    """Replace the entry of benchmark `name` in the results file at `path`."""
    results = json.loads(path.read_text()) | {name: result}
    text = json.dumps(dict(sorted(results.items())), indent=1, default=float, allow_nan=False)
    path.write_text(f"{text}\n")


def _describe_hardware() -> str:
    cpu_info = Path("/proc/cpuinfo")
    match = cpu_info.exists() and re.search(r"model name\s*: (.*)", cpu_info.read_text())
    processor = re.sub(r"\((R|TM)\)", "", match[1]) if match else platform.machine()
    memory_gib = psutil.virtual_memory().total / 2**30
    return f"{os.process_cpu_count()} x {processor}, {memory_gib:.0f} GiB of RAM"

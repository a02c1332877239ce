"""The configuration of a benchmark, and measurement of time and memory."""

import importlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

import msdmine
from benchmarks.results import Table

type Scale = Literal["tiny", "default", "large"]


@dataclass(frozen=True)
class Config:
    """`temp_directory` starts empty. Without `data_directory`, inputs are synthetic."""

    temp_directory: Path
    data_directory: Path | None
    scale: Scale

    @property
    def is_tiny(self) -> bool:
        return self.scale == "tiny"

    @property
    def is_large(self) -> bool:
        return self.scale == "large"

    def select_size[T](self, tiny: T, default: T, large: T | None = None) -> T:
        """Return the argument for this scale. `large` defaults to `default`."""
        if self.is_tiny:
            return tiny
        return large if self.is_large and large is not None else default

    def find_data(self, relative_path: str) -> Path | None:
        """Return the path of real data if it exists. The tiny scale never uses real data."""
        if self.is_tiny or self.data_directory is None:
            return None
        path = self.data_directory / relative_path
        return path.resolve() if path.exists() else None

    def create_collection(self, name: str, **settings: Any) -> msdmine.Collection:
        return msdmine.open(self.temp_directory / name, create=True, quiet=True, **settings)


def run_benchmark(
    name: str, data_directory: Path | None, scale: Scale
) -> tuple[list[Table], float]:
    """Return a benchmark's tables and its wall time in seconds."""
    start = time.perf_counter()
    module = importlib.import_module(f"benchmarks.bench_{name}")
    with tempfile.TemporaryDirectory() as temp_directory, threadpool_limits(1):
        tables = list(module.run(Config(Path(temp_directory), data_directory, scale)))
    return tables, time.perf_counter() - start


def time_call[T](function: Callable[[], T], *, repeats: int = 1) -> tuple[float, T]:
    """Return the shortest wall time of `function` in seconds, and its last result."""
    times_s = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        times_s.append(time.perf_counter() - start)
    return min(times_s), result


def time_process(*arguments: object, repeats: int = 1, **options: Any) -> float:
    """Return the shortest wall time of `python *arguments`. `options` go to `subprocess.run`."""
    command = [sys.executable, *map(str, arguments)]

    def run_process() -> None:
        process = subprocess.run(command, capture_output=True, text=True, **options)
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{process.stderr}")

    return time_call(run_process, repeats=repeats)[0]


def measure_blas_rate() -> float:
    """Return BLAS's float32 multiply-adds per second on large square matrices."""
    matrix = np.ones((768, 768), np.float32)
    return len(matrix) ** 3 / time_call(lambda: matrix @ matrix, repeats=10)[0]


@dataclass
class PeakMemory:
    gigabytes: float = 0.0


@contextmanager
def track_peak_memory(
    pids: Sequence[int] = (), *, include_children: bool = True
) -> Generator[PeakMemory]:
    """Sample the private memory of the largest process among `pids` (default: this process)."""
    peak, stop_event = PeakMemory(), threading.Event()

    def poll_memory() -> None:
        while True:
            with suppress(psutil.Error):  # A process can exit between two calls.
                processes = list(map(psutil.Process, pids or [os.getpid()]))
                if include_children:
                    processes += [child for parent in processes for child in parent.children(True)]
                usages = [process.memory_info() for process in processes]
                private_bytes = max(usage.rss - getattr(usage, "shared", 0) for usage in usages)
                peak.gigabytes = max(peak.gigabytes, private_bytes / 1e9)
            if stop_event.wait(0.25):
                return

    thread = threading.Thread(target=poll_memory)
    thread.start()
    try:
        yield peak
    finally:
        stop_event.set()
        thread.join()


@contextmanager
def limit_to_one_core() -> Generator[None]:
    """Pin this process and its new children to one core, because JAX ignores thread limits."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)

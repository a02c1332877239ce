"""Run benchmarks and print their results as Markdown tables."""

import argparse
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import run_benchmark
from benchmarks.results import create_result, save_result
from docs.generate_figures import RESULTS_PATH, format_benchmark

NAMES = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*"))


def main() -> None:
    arguments = _parse_arguments()
    data_directory = arguments.data and arguments.data.resolve()
    flags = ["--data DATA"] if data_directory else []
    flags += [] if arguments.scale == "default" else [f"--{arguments.scale}"]
    failed_names = []
    # A measurement gets a new process. Smoke tests share one, and do not run in parallel, because
    # processes that compile librosa's kernels at the same time can corrupt its numba cache.
    max_tasks = None if arguments.scale == "tiny" else 1
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=max_tasks) as pool:
        futures = {
            name: pool.submit(run_benchmark, name, data_directory, arguments.scale)
            for name in arguments.names or NAMES
        }
        for name, future in futures.items():
            if error := future.exception():
                traceback.print_exception(error)
                failed_names.append(name)
                continue
            tables, seconds = future.result()
            result = create_result(f'make bench ARGS="{" ".join([name, *flags])}"', tables)
            print(f"## {name} ({seconds:.0f} s)\n\n{format_benchmark(result)}\n", flush=True)
            if arguments.save:
                save_result(RESULTS_PATH, name, result)
    if failed_names:
        sys.exit(f"failed benchmarks: {', '.join(failed_names)}")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(NAMES)}; default: all")
    parser.add_argument("--data", type=Path, help="directory of real data; default: synthetic data")
    parser.add_argument("--save", action="store_true", help="update benchmarks/results.json")
    scales = parser.add_mutually_exclusive_group()
    for scale, description in {
        "tiny": "use minimal synthetic inputs, to check that the benchmarks run",
        "large": "use the largest inputs, which take up to 15 minutes per benchmark",
    }.items():
        scales.add_argument(
            f"--{scale}", dest="scale", action="store_const", const=scale, help=description
        )
    parser.set_defaults(scale="default")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.names) - set(NAMES):
        parser.error(f"there is no benchmark {min(unknown_names)!r}; --help lists them")
    if arguments.data and not arguments.data.is_dir():
        parser.error(f"--data {arguments.data} is not a directory")
    if arguments.save and arguments.scale == "tiny":
        parser.error("--tiny measures nothing, so it cannot be combined with --save")
    return arguments


if __name__ == "__main__":
    main()

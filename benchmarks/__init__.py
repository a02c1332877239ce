"""Benchmarks of msdmine against baselines. Run `python -m benchmarks --help`.

A benchmark is a module `bench_NAME.py` with `run(config) -> Iterator[Table]`. Before it reports a
speedup, it checks that msdmine and the baseline produce equivalent results.
"""

"""Reading a CSV into trajectories, against pandas: python benchmarks/reading.py [rows].

The peer is read_csv followed by pivot. Times are the best of five, in seconds.
"""

import gc
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import pandas as pd

import longclust as lc

N_VISITS = 10


def generate_tables(n_rows: int) -> Iterator[tuple[str, pd.DataFrame]]:
    rng = np.random.default_rng(0)
    n_subjects = n_rows // N_VISITS
    ids, visit_indices = (
        np.repeat(np.arange(n_subjects), N_VISITS),
        np.tile(np.arange(N_VISITS), n_subjects),
    )
    base_table = pd.DataFrame(
        {"id": ids, "t": visit_indices, "y": rng.normal(50, 10, len(ids)).round(2)}
    )
    yield "numeric ids", base_table
    yield "shuffled rows", base_table.sample(frac=1, random_state=0)
    yield (
        "text ids, dates, a covariate",
        base_table.assign(
            id=np.array([f"P{i:07}" for i in range(n_subjects)], dtype=object)[ids],
            t=pd.date_range("2024-01-01", periods=N_VISITS, freq="7D").astype(str)[visit_indices],
            arm=np.array(["placebo", "drug"], dtype=object)[ids % 2],
        ),
    )


def read_with_pandas(path: Path) -> object:
    return pd.read_csv(path).pivot(index="id", columns="t", values="y")


def main(n_rows: int = 5_000_000) -> None:
    print(f"{f'{n_rows:,} rows':<30}{'longclust':>10}{'pandas':>8}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "study.csv"
        for name, table in generate_tables(n_rows):
            table.to_csv(path, index=False)
            readers = (
                partial(lc.read, path, subject="id", time="t"),
                partial(read_with_pandas, path),
            )
            timings = [[timeit(read, gc.enable, number=1) for read in readers] for _ in range(5)]
            seconds, pandas_seconds = np.min(timings, axis=0)
            print(
                f"{name:<30}{seconds:>10.2f}{pandas_seconds:>8.2f}{seconds / pandas_seconds:>7.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

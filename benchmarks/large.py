"""Cluster a study from disk with two small workers.

python benchmarks/large.py [million | limits [SUBJECTS]]. Both parts run if neither is named.
"""

import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import dask
import dask.array as da
import psutil
import xarray as xr
from distributed import Client, LocalCluster
from studies import simulate_study

import longclust as lc

CHUNK_SIZE, N_VISITS = 250_000, 12


def simulate_chunk(chunk_index):
    return simulate_study(CHUNK_SIZE, N_VISITS, seed=chunk_index, means_seed=0).values


def create_zarr_store(path, n_subjects):
    chunks = [
        da.from_delayed(dask.delayed(simulate_chunk)(i), (CHUNK_SIZE, N_VISITS, 1), float)
        for i in range(n_subjects // CHUNK_SIZE)
    ]
    array = xr.DataArray(da.concatenate(chunks), dims=("subject", "time", "variable"), name="y")
    array.to_zarr(path, consolidated=False)
    return xr.open_zarr(path, consolidated=False)["y"]


def time_clustering(data):
    start = time.perf_counter()
    result = lc.cluster(data)
    return result, time.perf_counter() - start


def kill_worker(client, delay):
    worker_pid = min(client.run(os.getpid).values())
    time.sleep(delay)
    os.kill(worker_pid, signal.SIGKILL)


def check_million(client, directory):
    """Compare 1,000,000 subjects with the in-memory result, then with a worker killed."""
    data = create_zarr_store(directory / "million.zarr", 1_000_000)
    expected, in_memory_seconds = time_clustering(data.compute())
    result, elapsed = time_clustering(data)
    label_agreement = (result.dataset["labels"] == expected.dataset["labels"]).mean("subject").min()
    print(
        f"1,000,000: {elapsed:.0f} s, {elapsed / in_memory_seconds:.1f} times as long as in memory"
    )
    print(f"At every k, {label_agreement:.4%} or more of the labels are as in memory", flush=True)

    kill_thread = threading.Thread(target=kill_worker, args=(client, elapsed / 10))
    kill_thread.start()
    rerun_result, _ = time_clustering(data)
    if kill_thread.is_alive():
        sys.exit("The run ended before a worker was killed.")
    verdict = "identical" if rerun_result.dataset.identical(result.dataset) else "DIFFERENT"
    print(f"A worker killed midway: the result is {verdict}", flush=True)


def check_memory_limits(client, directory, n_subjects):
    """Check that clustering `n_subjects` stays within the workers' memory limits."""
    data = create_zarr_store(directory / "large.zarr", n_subjects)
    client.wait_for_workers(2)
    initial_pids = client.run(os.getpid)
    result, elapsed = time_clustering(data)
    has_same_workers = client.run(os.getpid) == initial_pids
    print(f"{n_subjects:,} ({data.nbytes / 1e9:.1f} GB): k = {result.k} in {elapsed:.0f} s")
    print("No worker passed its limit" if has_same_workers else "A worker was RESTARTED")
    print(f"The client holds {psutil.Process().memory_info().rss / 1e6:,.0f} MB")


def main(section=None, n_subjects=5_000_000):
    if section not in (None, "million", "limits"):
        sys.exit(__doc__)
    worker_options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "700MB"}
    with (
        tempfile.TemporaryDirectory() as directory,
        LocalCluster(**worker_options, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        if section != "limits":
            check_million(client, Path(directory))
        if section != "million":
            check_memory_limits(client, Path(directory), int(n_subjects))


if __name__ == "__main__":
    main(*sys.argv[1:])

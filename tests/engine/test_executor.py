import operator
import os
import signal

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_info

from msdmine.core.dataset import Batch
from msdmine.core.ragged import Ragged
from msdmine.engine.dask_executor import check_worker
from msdmine.engine.executor import ParallelExecutor
from msdmine.engine.tree_reduce import merge_tree
from msdmine.errors import CancelledError, ClusterError, InputError


def join_in_parentheses(left, right):
    return f"({left} {right})"


def make_batches(count):
    return [
        Batch.from_streams({"x": Ragged.from_rows(np.array([[number]]))}) for number in range(count)
    ]


@given(st.integers(1, 100), st.sampled_from([1, 2, 4, 16]))
def test_merging_in_groups_preserves_the_merge_tree(count, group_size):
    leaves = list(map(str, range(count)))
    groups = [
        merge_tree(join_in_parentheses, leaves[start : start + group_size])
        for start in range(0, count, group_size)
    ]
    tree = merge_tree(join_in_parentheses, leaves)
    assert merge_tree(join_in_parentheses, groups) == tree
    assert tree.replace("(", "").replace(")", "").split() == leaves


@pytest.fixture(scope="module")
def cluster():
    with ParallelExecutor(workers=2, quiet=True) as executor:
        yield executor


def test_merge_tree_is_the_same_on_a_cluster_and_in_process(cluster):
    def format_batch(batch):
        return str(batch["x"][0][0, 0])

    expected = merge_tree(join_in_parentheses, map(str, range(37)))
    for executor in (
        cluster,
        ParallelExecutor(workers=0, quiet=True),
        ParallelExecutor(quiet=True),
    ):
        assert (
            executor.reduce(format_batch, lambda a, b: f"({a} {b})", make_batches(37), "Test")
            == expected
        )
    assert cluster.reduce(str, lambda a, b: f"({a} {b})", range(37), "Test") == expected


def test_large_closure_is_sent_to_workers(cluster):
    table = np.arange(100_000)
    assert cluster.map(lambda row: table[row], [5, 99_999], "Test") == [5, 99_999]


def test_tasks_use_one_thread_and_listen_on_loopback_only(cluster):
    def get_thread_counts(_):
        return os.getpid(), {pool["num_threads"] for pool in threadpool_info()}

    results = cluster.map(get_thread_counts, range(8), "Test")
    assert all(threads == {1} for _, threads in results)
    processes = [psutil.Process(pid) for pid in {os.getpid(), *(pid for pid, _ in results)}]
    sockets = [
        c for process in processes for c in process.net_connections() if c.status == "LISTEN"
    ]
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}


def test_task_exception_propagates_to_the_caller(cluster):
    def raise_input_error(number):
        raise InputError(f"invalid item {number}")

    with pytest.raises(InputError, match="invalid item 3"):
        cluster.map(raise_input_error, [3], "Test")


def test_pass_completes_after_a_worker_is_killed(cluster, tmp_path):
    def kill_worker_once(number):
        if number == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    assert cluster.reduce(kill_worker_once, operator.add, range(20), "Test") == 190
    assert (tmp_path / "killed").exists()


def test_path_that_a_worker_cannot_access_is_reported(cluster, tmp_path):
    path_requirement = cluster.require_paths([str(tmp_path / "unmounted")])
    with path_requirement, pytest.raises(ClusterError, match=r"cannot access .*unmounted"):
        cluster.map(str, [1], "Test")


def test_version_mismatch_is_rejected():
    with pytest.raises(ClusterError, match=r"the client has 0\.0\.1"):
        check_worker("0.0.1", ())


def test_cancelled_executor_starts_no_more_tasks():
    executor, processed_items = ParallelExecutor(workers=0, quiet=True), []
    with pytest.raises(CancelledError):
        executor.map(
            lambda number: (processed_items.append(number), executor.cancel_event.set()),
            range(5),
            "Test",
        )
    assert processed_items == [0]

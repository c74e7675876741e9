"""The extension module as part of a process: threads, signals, forks, memory and the command."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

import dhncheck


def test_ctrl_c_cancels_only_the_query_of_the_main_thread() -> None:
    # Loading a named pipe blocks until this test writes to it, which requires that the GIL is released.
    for name in ("interrupted.dhn", "other.dhn"):
        os.mkfifo(name)
    is_interrupted = threading.Event()

    def interrupt_main_thread() -> None:
        with open("interrupted.dhn", "w"), open("other.dhn", "w") as other:
            os.kill(os.getpid(), signal.SIGINT)
            is_interrupted.wait(60)
            other.write("accept(x) = true")

    with ThreadPoolExecutor() as executor:
        other_result = executor.submit(dhncheck.nonempty, "other.dhn")
        executor.submit(interrupt_main_thread)
        with pytest.raises(KeyboardInterrupt):
            dhncheck.empty("interrupted.dhn")
        is_interrupted.set()
        assert other_result.result()
    Path("later.dhn").write_text("accept(x) = true")
    assert dhncheck.nonempty("later.dhn")


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_ctrl_c_stops_the_engines() -> None:
    # Only an infinite database has a value that this accepts, so no engine ends by itself.
    rule = """relation Next(a, b) key(a) key(b)
        assume forall x { exists y { Next(x, y) } }
        accept(x) = not exists y { Next(y, x) }"""
    os.mkfifo("endless.dhn")
    initial_threads = set(os.listdir("/proc/self/task"))

    def interrupt_query() -> None:
        Path("endless.dhn").write_text(rule)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_query).start()
    with pytest.raises(KeyboardInterrupt):
        dhncheck.empty("endless.dhn", timeout=600)
    deadline = time.monotonic() + 60
    while set(os.listdir("/proc/self/task")) - initial_threads:
        assert time.monotonic() < deadline, "a thread of the query is still running"
        time.sleep(0.01)


def test_memory_limits_the_growth_of_the_process() -> None:
    Path("true.dhn").write_text("accept(x) = true")
    os.mkfifo("blocked.dhn")

    def allocate_during_query() -> tuple[Any, bytes]:
        return open("blocked.dhn", "w"), b"1" * 60_000_000

    with ThreadPoolExecutor() as executor:
        allocation = executor.submit(allocate_during_query)
        result = dhncheck.empty("blocked.dhn", memory="30M")
        allocation.result()[0].close()
    assert result.report["reason"] == "memory ran out"
    assert dhncheck.nonempty("true.dhn", memory="30M")


def test_a_forked_process_can_evaluate() -> None:
    Path("m.dhn").write_text(
        'import "plain.dhn" accept(x) = sum y where E(x, y) { P(y) } > 0'
    )
    nodes = [f"n{index}" for index in range(5000)]
    database = dhncheck.Database(nodes, {"E": list(pairwise(nodes)), "P": [("n1",)]})
    expected = dhncheck.scores("m.dhn", database)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (
            pool.apply_async(dhncheck.scores, ("m.dhn", database)).get(60) == expected
        )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_degree", -1),
        ("max_size", 0),
        ("timeout", 0),
        ("engine", "x"),
        ("memory", "x"),
    ],
)
def test_an_invalid_option_is_named(name: str, value: Any) -> None:
    with pytest.raises(
        dhncheck.DhncheckError, match=f"invalid value {value!r} for `{name}`"
    ):
        dhncheck.empty("plain.dhn", **{name: value})


def test_the_command_of_the_wheel_matches_the_binary() -> None:
    Path("true.dhn").write_text("accept(x) = true")
    environment = os.environ | {"PYTHONPATH": str(Path(dhncheck.__file__).parents[1])}
    for arguments, status in [
        ("--help", 0),
        ("empty true.dhn -q", 1),
        ("eval missing.dhn x", 2),
    ]:
        for command in [[os.environ["DHNCHECK"]], [sys.executable, "-m", "dhncheck"]]:
            process = subprocess.run(
                [*command, *arguments.split()],
                capture_output=True,
                env=environment,
                check=False,
            )
            assert process.returncode == status
            if len(command) == 1:
                expected = process.stdout, process.stderr
            assert (process.stdout, process.stderr) == expected

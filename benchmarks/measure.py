"""Shared benchmark helpers: running a command, and printing a Markdown table."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Command = Sequence[str | int | float | Path]


class BenchmarkError(Exception):
    """A run gave no result."""


class BenchmarkTimeoutError(BenchmarkError):
    """A command was killed at its timeout."""


@dataclass(frozen=True)
class RunResult:
    """The wall time, peak memory and output of a successful command."""

    seconds: float
    megabytes: float
    stdout: str


def run_command(
    command: Command,
    output: Path | None = None,
    timeout: float | None = None,
    directory: Path | None = None,
    allowed_exit_codes: Sequence[int] = (0,),
) -> RunResult:
    """Runs a command, with its standard output going to `output` if that is given.

    Linux counts a parent's peak memory towards its child's, so callers must stay small.
    """
    argv = [str(word) for word in command]
    print("$", shlex.join(argv), file=sys.stderr)
    with output.open("wb") if output else tempfile.TemporaryFile() as stdout_file:
        started = time.perf_counter()
        process = subprocess.Popen(argv, stdout=stdout_file, cwd=directory)
        timer = threading.Timer(timeout or threading.TIMEOUT_MAX, process.kill)
        timer.daemon = True
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        timer.cancel()
        if process.returncode not in allowed_exit_codes:
            if timeout and seconds >= timeout:
                raise BenchmarkTimeoutError(f"{argv[0]} took more than {timeout:g} s")
            raise BenchmarkError(f"{argv[0]} ended with status {process.returncode}")
        stdout_file.seek(0)
        stdout = "" if output else stdout_file.read().decode()
    bytes_per_rss_unit = 1 if sys.platform == "darwin" else 1024
    return RunResult(seconds, usage.ru_maxrss * bytes_per_rss_unit / 1e6, stdout)


def run_json_command(command: Command, directory: Path) -> dict[str, Any]:
    """Runs a dhncheck `command` in `directory`, and returns its JSON report for any verdict."""
    argv = [*(str(word) for word in command), "--json"]
    result = subprocess.run(
        argv, cwd=directory, capture_output=True, text=True, check=False
    )
    if result.returncode not in (0, 1, 3):
        raise BenchmarkError(f"{shlex.join(argv)}: {result.stderr}")
    report: dict[str, Any] = json.loads(result.stdout)
    return report


def print_header(labels: Sequence[str], metrics: Sequence[str]) -> None:
    """Starts a Markdown table. The `metrics` columns come last and are right-aligned."""
    print()
    print_row(*labels, *metrics)
    print("|" + "---|" * len(labels) + "--:|" * len(metrics), flush=True)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def parse_positive_int(text: str) -> int:
    """Parses a command-line argument that must be a positive integer."""
    if (number := int(text)) <= 0:
        raise ValueError(text)
    return number


def run_main(main: Callable[[], None]) -> None:
    """Calls `main`. On a `BenchmarkError` or an `OSError`, prints it and exits with status 2."""
    try:
        main()
    except (BenchmarkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)

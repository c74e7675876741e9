"""Times each command on large inputs, at their usual size and at ten times that.

At the usual size it also times the same job through the library and through the Python
package if it is installed, where they have it. A job of under 0.1 s is run ten times, and the median is reported.
"""

import argparse
import importlib.util
import statistics
import sys
import tempfile
from pathlib import Path

from measure import (
    BenchmarkTimeoutError,
    Command,
    RunResult,
    print_header,
    print_row,
    run_command,
    run_main,
)
from scale_inputs import JOB_GENERATORS, Workspace

PYTHON_API_SCRIPT = """
import sys, time
question, *files = sys.argv[1:]
import dhncheck
started = time.perf_counter()
getattr(dhncheck, question)(*files)
print(time.perf_counter() - started)
"""


def time_command(workspace: Workspace, job: str, timeout: float) -> str:
    """Returns the table cells for the median seconds and the peak megabytes of `job`."""

    def run_once() -> RunResult:
        command: Command = [workspace.binary, *job.split()]
        return run_command(
            command,
            workspace.directory / "output",
            timeout,
            workspace.directory,
            (0, 1, 3),
        )

    try:
        runs = [run_once()]
    except BenchmarkTimeoutError:
        return f"over {timeout:g} | "
    # A second `check` would come from the cache.
    if runs[0].seconds < 0.1 and job != "check":
        runs += [run_once() for _ in range(9)]
    with (workspace.directory / "output").open() as output:
        suffix = " (unknown)" if output.read(7) == "unknown" else ""
    seconds = statistics.median(result.seconds for result in runs)
    return f"{seconds:.3f}{suffix} | {runs[0].megabytes:,.0f}"


def read_reported_time(command: Command, directory: Path, timeout: float) -> str:
    """Returns the median of the seconds that `command` prints, or an empty string if it prints nothing."""
    try:
        outputs = [run_command(command, None, timeout, directory).stdout]
    except BenchmarkTimeoutError:
        return f"over {timeout:g}"
    if outputs[0] and float(outputs[0]) < 0.1:
        outputs += [
            run_command(command, None, timeout, directory).stdout for _ in range(9)
        ]
    return outputs[0] and f"{statistics.median(map(float, outputs)):.3f}"


def time_library_and_python(
    workspace: Workspace, job: str, timeout: float
) -> list[str]:
    argv = job.split()
    library = workspace.binary.parent / "examples" / "library"
    script: Command = [sys.executable, "-c", PYTHON_API_SCRIPT]
    is_question = argv[0] in ("empty", "subsumes", "equivalent") and "--" not in job
    return [
        read_reported_time([library, *argv], workspace.directory, timeout)
        if library.exists()
        else "",
        read_reported_time([*script, *argv], workspace.directory, timeout)
        if is_question and importlib.util.find_spec("dhncheck")
        else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument(
        "binary", type=Path, help="built with `cargo build --release --bins --examples`"
    )
    add_argument(
        "--python",
        default=sys.executable,
        help="an interpreter with pandas, pyarrow, safetensors",
    )
    add_argument(
        "--only",
        action="append",
        choices=JOB_GENERATORS,
        help="only these jobs (may repeat)",
    )
    add_argument(
        "--usual", action="store_true", help="skip the runs at ten times the size"
    )
    add_argument(
        "--timeout", type=float, default=60, help="seconds for a job (default: 60)"
    )
    options = parser.parse_args()
    base_columns = ["Command (s)", "MB", "Library (s)", "Python (s)"]
    print_header(
        ["Job"], base_columns + ([] if options.usual else ["Ten times (s)", "MB"])
    )
    for name, generate_jobs in JOB_GENERATORS.items():
        if options.only and name not in options.only:
            continue
        rows: dict[str, list[str]] = {}
        for scale_factor in [1] if options.usual else [1, 10]:
            with tempfile.TemporaryDirectory() as directory:
                workspace = Workspace(
                    Path(directory),
                    scale_factor,
                    options.binary.resolve(),
                    options.python,
                )
                for title, job in generate_jobs(workspace).items():
                    cells = rows.setdefault(title, [])
                    cells.append(time_command(workspace, job, options.timeout))
                    cells += (
                        time_library_and_python(workspace, job, options.timeout)
                        if scale_factor == 1
                        else []
                    )
        for title, cells in rows.items():
            print_row(title, *cells)


if __name__ == "__main__":
    run_main(main)

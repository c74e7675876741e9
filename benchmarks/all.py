"""Runs every benchmark, and prints the tables of the docs under their headings.

It takes some hours. The Python that runs it needs the packages in requirements.txt,
and the last section needs what sql.py lists.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import Command, run_command, run_main
from sql_engines import ENGINES

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent


def build_section_commands(
    shared: Path, peer: Path, suites: Path
) -> dict[str, list[Command]]:
    """Returns the script invocations for each section of the results."""
    binary = BENCHMARK_DIRECTORY.parent / "target/release/dhncheck"
    plot = BENCHMARK_DIRECTORY.parent / "docs/modal.svg"
    data: Command = ["--data", shared / "data/paper"]
    return {
        "corpus": [["corpus.py", shared, binary, "--timeout", 4]],
        "certificates": [["certificates.py", shared, binary]],
        "gate": [["gate.py", shared, binary]],
        "modal": [["modal.py", suites, binary, peer, "--plot", plot]],
        "frontier": [["frontier.py", shared, binary]],
        "real": [["real.py", shared, binary]],
        "data-scope": [["data_scope.py", shared, binary]],
        "certified-training": [["certified_training.py", shared, binary]],
        "reach": [["reach.py", binary]],
        "scale": [["scale.py", binary, "--timeout", 20]],
        "training": [
            ["paper.py", binary, *data, "--seeds", 1],
            ["paper.py", binary, "--baseline", shared / "tools/torch_dhn.py"],
        ],
        "inference": [["inference.py", binary]],
        "translations": [["translations.py", shared, binary]],
        "sql": [["sql.py", engine, "--shared", shared] for engine in ENGINES],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    sections = list(build_section_commands(Path(), Path(), Path()))
    add_argument(
        "shared", type=Path, help="the directory that holds corpus/, data/ and tools/"
    )
    add_argument("peer", type=Path, help="the program `kaleidoscope` of CEGARBox++")
    add_argument(
        "--only", action="append", choices=sections, help="a section (may repeat)"
    )
    options = parser.parse_args()
    run_command(
        ["cargo", "build", "--release", "--bins", "--examples"],
        directory=BENCHMARK_DIRECTORY.parent,
    )
    selected = options.only or sections
    failed = []
    with tempfile.TemporaryDirectory() as suites:
        if "modal" in selected:
            run_command([sys.executable, options.shared / "tools/modal.py", suites])
        commands = build_section_commands(
            options.shared.resolve(), options.peer.resolve(), Path(suites)
        )
        for section in selected:
            print(f"\n## {section}", flush=True)
            for script, *arguments in commands[section]:
                argv = [
                    sys.executable,
                    str(BENCHMARK_DIRECTORY / str(script)),
                    *map(str, arguments),
                ]
                if subprocess.run(argv, check=False).returncode != 0:
                    failed.append(section)
    if failed:
        sys.exit(f"error: these sections did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    run_main(main)

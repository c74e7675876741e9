"""Runs the paper's two experiments with dhncheck, and prints a Markdown table.

The table has each model's mean test F1 beside the authors'. With --baseline it has the
time of an epoch beside PyTorch's instead.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import paper_data
from measure import (
    BenchmarkError,
    Command,
    parse_positive_int,
    print_header,
    print_row,
    run_command,
    run_main,
)

SCHEMAS = {
    "transitivity": "relation E(src, dst)\n",
    "sun": "relation E(src, dst) symmetric irreflexive\n",
}
COMMON_FLAGS = ["--depth", "3", "--width", "32", "--layer-norm"]
DHN_FLAGS = ["--injective", "--combine-hidden", "3"]
SMALL_PATTERN_FLAGS = ["--patterns", "3"]
# The authors' GNNs see a value's successors only.
EDGE_FLAGS = ["--pattern", "E(x, y)"]
CYCLE_FLAGS = [
    "--pattern",
    "E(x, y) and E(y, z) and E(z, u) and E(u, v) and E(v, w) and E(w, x)",
]
GIN_COUNTS_FLAGS = ["--preset", "gin-counts", "--injective"]


@dataclass(frozen=True)
class Model:
    """One row of the authors' results."""

    task: str
    name: str
    architecture_flags: list[str]
    authors_f1: float
    authors_epochs: int = 1000
    authors_rate: float = 0.0003


MODELS = [
    Model("transitivity", "sum-DHN", DHN_FLAGS + SMALL_PATTERN_FLAGS, 0.989),
    Model(
        "transitivity",
        "max-DHN",
        [*DHN_FLAGS, *SMALL_PATTERN_FLAGS, "--agg", "max"],
        0.830,
    ),
    Model("transitivity", "GIN", ["--preset", "gin", *EDGE_FLAGS], 0.929, 10000, 0.001),
    Model(
        "transitivity",
        "GraphSAGE",
        ["--preset", "sage", *EDGE_FLAGS],
        0.788,
        10000,
        0.001,
    ),
    Model("sun", "sum-DHN", DHN_FLAGS + EDGE_FLAGS + CYCLE_FLAGS, 0.996),
    Model("sun", "GIN", ["--preset", "gin"], 0.861, 1000, 0.001),
    Model(
        "sun",
        "GIN with counts",
        GIN_COUNTS_FLAGS + EDGE_FLAGS + CYCLE_FLAGS,
        0.810,
        1000,
        0.001,
    ),
]


@dataclass(frozen=True)
class TrainingResult:
    """The metrics of one run of `dhncheck train`."""

    f1: float
    auroc: float
    seconds_per_epoch: float
    seconds: float
    megabytes: float


@dataclass(frozen=True)
class Trainer:
    """Generates and trains models in `temporary_directory`."""

    binary: Path
    data: Path
    temporary_directory: Path

    def train_model(self, model: Model, settings: Command) -> TrainingResult:
        with tempfile.TemporaryDirectory(dir=self.temporary_directory) as name:
            directory = Path(name)
            schema = directory / "schema.dhn"
            architecture = directory / "architecture.dhn"
            schema.write_text(SCHEMAS[model.task])
            run_command(
                [self.binary, "new", schema, *COMMON_FLAGS, *model.architecture_flags],
                architecture,
            )
            inputs = [architecture, self.data / model.task]
            labels = ["--labels", str(self.data / f"{model.task}.labels.csv")]
            outputs = ["-o", str(directory / "model.dhn"), "--json"]
            result = run_command(
                [self.binary, "train", *inputs, *labels, *outputs, *settings]
            )
        report = json.loads(result.stdout)
        metrics = [
            report.get(key) for key in ("test_f1", "test_auroc", "seconds_per_epoch")
        ]
        if None in metrics:
            raise BenchmarkError(f"the report lacks a test metric: {result.stdout}")
        f1, auroc, seconds_per_epoch = metrics
        return TrainingResult(
            f1, auroc, seconds_per_epoch, result.seconds, result.megabytes
        )


def build_training_flags(model: Model, options: argparse.Namespace) -> list[str]:
    """Returns the flags for `dhncheck train`. Options that are not set keep dhncheck's defaults."""
    epochs = options.epochs
    rate = options.learning_rate
    if options.authors_settings:
        epochs = epochs or model.authors_epochs
        rate = rate or model.authors_rate
    flags = {"--epochs": epochs, "--learning-rate": rate}
    return [f"{flag}={value}" for flag, value in flags.items() if value is not None]


def measure_accuracy(
    trainer: Trainer, model: Model, options: argparse.Namespace
) -> list[str]:
    settings = build_training_flags(model, options)
    seeds = range(options.seeds)
    runs = [trainer.train_model(model, [*settings, "--seed", seed]) for seed in seeds]
    scores = [training.f1 for training in runs]
    return [
        f"{statistics.mean(scores):.3f}",
        f"{min(scores):.3f} to {max(scores):.3f}",
        f"{model.authors_f1:.3f}",
        f"{statistics.mean(training.auroc for training in runs):.3f}",
        f"{statistics.mean(training.seconds for training in runs):.1f}",
    ]


def measure_speed(
    trainer: Trainer, model: Model, options: argparse.Namespace
) -> list[str]:
    dhncheck_run = trainer.train_model(model, ["--epochs", options.epochs or 50])
    task = [model.task, "--agg", model.name.removesuffix("-DHN")]
    epochs = ["--epochs", str(1 + options.baseline_epochs)]
    baseline_run = run_command(
        [options.python, options.baseline, *task, "--tuned", *epochs]
    )
    # The first epoch includes PyTorch's warm-up, so it is excluded.
    times = re.findall(r"^epoch \d+: ([\d.]+) s", baseline_run.stdout, re.MULTILINE)[1:]
    if not times:
        raise BenchmarkError(f"{options.baseline} printed no times of epochs")
    seconds = statistics.median(map(float, times))
    return [
        f"{dhncheck_run.seconds_per_epoch:.4f}",
        f"{seconds:.2f}",
        f"{seconds / dhncheck_run.seconds_per_epoch:.1f}",
        f"{dhncheck_run.megabytes:.0f}",
        f"{baseline_run.megabytes:.0f}",
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add_argument = parser.add_argument
    add_argument("binary", type=Path, help="a release build of dhncheck")
    add_argument(
        "--data", type=Path, help="a directory with TASK/E.csv and TASK.labels.csv"
    )
    add_argument(
        "--only", default="", help='a regular expression on names like "sun GIN"'
    )
    add_argument(
        "--seeds",
        type=parse_positive_int,
        default=3,
        help="runs of each model (default: 3)",
    )
    add_argument("--epochs", type=parse_positive_int, help="for dhncheck train")
    add_argument("--learning-rate", type=float, help="for dhncheck train")
    add_argument(
        "--authors-settings",
        action="store_true",
        help="use the authors' epochs and learning rates",
    )
    add_argument("--baseline", type=Path, help="the path of torch_dhn.py")
    add_argument("--python", default=sys.executable, help="a Python that has torch")
    add_argument(
        "--baseline-epochs",
        type=parse_positive_int,
        default=3,
        help="the number of timed epochs (default: 3)",
    )
    options = parser.parse_args()
    for path in (options.binary, options.baseline):
        if path and not path.is_file():
            parser.error(f"there is no file {path}")
    if options.baseline:
        if options.data:
            parser.error(
                "the baseline reads its own data, so --data cannot be combined with --baseline"
            )
        options.data = options.baseline.resolve().parent.parent / "data" / "paper"
    return options


def main() -> None:
    options = parse_options()
    models = [
        model
        for model in MODELS
        if re.search(options.only, f"{model.task} {model.name}")
    ]
    measure_row = measure_accuracy
    metrics = ["Test F1", "Range", "Authors' F1", "Test AUROC", "Run (s)"]
    if options.baseline:
        models = [model for model in models if model.name.endswith("-DHN")]
        measure_row = measure_speed
        metrics = ["Epoch (s)", "PyTorch (s)", "Speed-up", "Peak (MB)", "PyTorch (MB)"]
    if not models:
        raise BenchmarkError("no model matches the selection")

    with tempfile.TemporaryDirectory() as name:
        temporary_directory = Path(name)
        trainer = Trainer(
            options.binary.resolve(),
            options.data or temporary_directory,
            temporary_directory,
        )
        if not options.data:
            for task in {model.task for model in models}:
                paper_data.write_dataset(temporary_directory, task)
        print_header(["Task", "Model"], metrics)
        for model in models:
            print_row(model.task, model.name, *measure_row(trainer, model, options))


if __name__ == "__main__":
    run_main(main)

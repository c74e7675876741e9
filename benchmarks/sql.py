"""Checks on a real engine that `translate --to sql` accepts what `eval` does.

It runs the classifiers of tests/sql, and with --shared those for the paper's data,
MUTAG and Chinook. DuckDB and Spark need `pip install duckdb pyspark`; PostgreSQL needs
`psql`, and a server that PGHOST and the like name.
"""

import argparse
import csv
import io
import math
import re
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from measure import BenchmarkError, print_header, print_row, run_command, run_main
from sql_engines import ENGINES, Row, quote_identifier

ROOT = Path(__file__).resolve().parent.parent

CHINOOK_SCHEMA = """
entity Customer from "Customer"(CustomerId), Invoice from "Invoice"(InvoiceId)
entity Track from "Track"(TrackId)
relation Billed(customer: Customer, invoice: Invoice) from "Invoice"(CustomerId, InvoiceId)
relation Lists(invoice: Invoice, track: Track) from "InvoiceLine"(InvoiceId, TrackId)
relation Rock(id: Track) from "SELECT `TrackId` FROM `Track` WHERE `GenreId` = 1"
feature total(id: Invoice) in [0, 30] from "Invoice"(InvoiceId, Total)
"""
CHINOOK_RULE = """
import "schema.dhn"
let rocks(i) = ratio t where Lists(i, t) { Rock(t) } >= 1/3
accept(c: Customer) = count i { Billed(c, i) and total(i) > 5 and rocks(i) } >= 2
"""


def import_csv_to_sqlite(tables: Path, database: Path) -> Path:
    """Copies the CSV files in the directory `tables` into the SQLite file `database`."""
    with closing(sqlite3.connect(database)) as connection:
        for path in tables.glob("*.csv"):
            header, *rows = csv.reader(io.StringIO(path.read_text()))
            columns = ", ".join(f"{quote_identifier(name)} INTEGER" for name in header)
            connection.execute(
                f"CREATE TABLE {quote_identifier(path.stem)} ({columns})"
            )
            placeholders = ", ".join("?" for _ in header)
            insert = (
                f"INSERT INTO {quote_identifier(path.stem)} VALUES ({placeholders})"
            )
            connection.executemany(insert, rows)
        connection.commit()
    return database


def iter_repository_cases(directory: Path) -> Iterator[tuple[Path, Path]]:
    """Each classifier of tests/sql, with its database."""
    database = directory / "tests.sqlite"
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript((ROOT / "tests/sql/data.sql").read_text())
    for model in sorted((ROOT / "tests/sql").glob("*.dhn")):
        if model.stem != "schema":
            yield model, database


def iter_shared_cases(
    binary: Path, shared: Path, directory: Path
) -> Iterator[tuple[Path, Path]]:
    """A rule and a trained network for each data set."""
    mutag = import_csv_to_sqlite(shared / "data/mutag", directory / "mutag.sqlite")
    for name in ("nitro", "sage"):
        yield shared / f"corpus/mutag/{name}.dhn", mutag

    chinook = shared / "data/chinook/chinook.sqlite"
    chinook_directory = directory / "chinook"
    chinook_directory.mkdir()
    schema, rule, new, model = (
        chinook_directory / f"{n}.dhn" for n in ("schema", "rule", "new", "model")
    )
    schema.write_text(CHINOOK_SCHEMA)
    rule.write_text(CHINOOK_RULE)
    run_command(
        [
            binary,
            "new",
            schema,
            "--agg",
            "mean",
            "--width",
            8,
            "--layer-norm",
            "-o",
            new,
        ]
    )
    training = ["--rule", str(rule), "--epochs", "300", "--learning-rate", "0.01"]
    training += ["--class-weight", "balanced"]
    run_command([binary, "train", new, chinook, *training, "-o", model])
    yield from [(rule, chinook), (model, chinook)]

    for name in ("transitivity", "sun"):
        database = import_csv_to_sqlite(
            shared / "data/paper" / name, directory / f"{name}.sqlite"
        )
        for suffix in (".rule.dhn", "-sum.dhn"):
            yield shared / "corpus/paper" / (name + suffix), database


def compare_rows(rows: list[Row], eval_output: str) -> None:
    """Fails unless `rows` match `eval_output`, the CSV that `eval` printed."""
    _, *expected = csv.reader(io.StringIO(eval_output))
    if sorted(row[0] for row in rows) != sorted(row[0] for row in expected):
        raise BenchmarkError("the SQL and `eval` list different values")
    actual = {value: (accept, score) for value, accept, score in rows}
    for value, accept, score in expected:
        actual_accept, actual_score = actual[value]
        is_close = (
            not score
            if actual_score is None
            else math.isclose(actual_score, float(score), rel_tol=1e-7, abs_tol=1e-9)
        )
        if actual_accept != (accept == "true") or not is_close:
            raise BenchmarkError(
                f"{value}: {actual[value]}, but `eval` has {accept}, {score}"
            )


def main() -> None:
    """Prints a row for each classifier, and stops at the first that differs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=ENGINES)
    parser.add_argument(
        "--shared", type=Path, help="a directory with data/ and corpus/"
    )
    parser.add_argument("--only", default="", help="a pattern in the classifier's path")
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/dhncheck")
    arguments = parser.parse_args()
    binary = arguments.binary
    engine = arguments.engine

    with tempfile.TemporaryDirectory() as name:
        cases = list(iter_repository_cases(Path(name)))
        if arguments.shared:
            cases += iter_shared_cases(binary, arguments.shared.resolve(), Path(name))
        print_header(["Classifier", "Form"], ["Values", "Accepted", "Seconds"])
        for model, database in cases:
            if not re.search(arguments.only, str(model)):
                continue
            translate = ["translate", str(model), "--to", "sql", "--dialect", engine]
            script = run_command([binary, *translate]).stdout
            started = time.perf_counter()
            rows = ENGINES[engine](script, database, Path(tempfile.mkdtemp(dir=name)))
            seconds = time.perf_counter() - started
            compare_rows(rows, run_command([binary, "eval", model, database]).stdout)
            form = "script" if script.count(";\n") > 1 else "query"
            counts = (len(rows), sum(accept for _, accept, _ in rows))
            label = f"{model.parent.name}/{model.name}"
            print_row(label, form, *(f"{n:,}" for n in counts), f"{seconds:.1f}")


if __name__ == "__main__":
    run_main(main)

"""Running SQL on each engine, over the tables of a SQLite file."""

import csv
import io
import sqlite3
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from measure import BenchmarkError

Row = tuple[str, bool, float | None]


def quote_identifier(name: str, quote_character: str = '"') -> str:
    """Quotes `name` as an SQL identifier."""
    return (
        quote_character
        + name.replace(quote_character, 2 * quote_character)
        + quote_character
    )


@dataclass(frozen=True)
class Table:
    """A table in a CSV file with no header."""

    name: str
    types: dict[str, str]
    path: Path

    def format_create_statement(self) -> str:
        """Returns the CREATE TABLE statement for DuckDB and PostgreSQL."""
        columns = (
            f"{quote_identifier(name)} {sql_type}"
            for name, sql_type in self.types.items()
        )
        return f"CREATE TEMPORARY TABLE {quote_identifier(self.name)} ({', '.join(columns)})"


def export_tables(database: Path, directory: Path) -> Iterator[Table]:
    """Writes each table of the SQLite file `database` to a CSV file in `directory`."""
    with closing(sqlite3.connect(database)) as connection:
        query = "SELECT name FROM sqlite_schema WHERE type = 'table'"
        for table_index, (name,) in enumerate(connection.execute(query).fetchall()):
            cursor = connection.execute(f"SELECT * FROM {quote_identifier(name)}")
            rows = cursor.fetchall()
            types = {}
            for column_index, (column, *_) in enumerate(cursor.description):
                python_types = {type(row[column_index]) for row in rows}
                number_type = "FLOAT8" if float in python_types else "BIGINT"
                types[column] = "TEXT" if str in python_types else number_type
            path = directory / f"{table_index}.csv"
            with path.open("w", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(rows)
            yield Table(name, types, path)


def split_statements(script: str) -> list[str]:
    """The statements of a script that dhncheck wrote."""
    return script.removesuffix(";\n").split(";\n")


def run_on_sqlite(script: str, database: Path, _directory: Path) -> list[Row]:
    """Runs `script` on `database`, opened read-only."""
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as db:
        results = [db.execute(part).fetchall() for part in split_statements(script)]
    return [(value, bool(accept), score) for value, accept, score in results[-1]]


def run_on_duckdb(script: str, database: Path, directory: Path) -> list[Row]:
    """Runs in memory."""
    import duckdb

    with duckdb.connect(config={"temp_directory": str(directory)}) as connection:
        for table in export_tables(database, directory):
            connection.execute(table.format_create_statement())
            options = "(HEADER false, AUTO_DETECT false)"
            connection.execute(
                f"COPY {quote_identifier(table.name)} FROM '{table.path}' {options}"
            )
        return list(connection.execute(script).fetchall())


def run_on_postgresql(script: str, database: Path, directory: Path) -> list[Row]:
    """Runs in temporary tables, on the server that PGHOST and the like name."""
    lines = []
    for table in export_tables(database, directory):
        name = quote_identifier(table.name)
        rows = table.path.read_text()
        # A row of one NULL is written as two quotes.
        columns = ", ".join(map(quote_identifier, table.types))
        copy = f"COPY {name} FROM STDIN (FORMAT csv, FORCE_NULL ({columns}))"
        lines.append(
            f"{table.format_create_statement()};\n{copy};\n{rows}\\.\nANALYZE {name};\n"
        )
    command = ["psql", "-X", "-q", "-t", "--csv", "-v", "ON_ERROR_STOP=1"]
    text = "".join(lines) + script
    result = subprocess.run(
        command, input=text, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        raise BenchmarkError(result.stderr)
    rows_read = csv.reader(io.StringIO(result.stdout))
    return [
        (value, accept == "t", float(score) if score else None)
        for value, accept, score in rows_read
    ]


def run_on_spark(script: str, database: Path, directory: Path) -> list[Row]:
    """Runs `script` in local mode, with the warehouse in `directory`."""
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]")
    for key, setting in {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
    }.items():
        builder = builder.config(key, setting)
    spark = builder.getOrCreate()
    spark_types = {"TEXT": "STRING", "FLOAT8": "DOUBLE", "BIGINT": "BIGINT"}
    for table in export_tables(database, directory):
        columns = (
            f"{quote_identifier(name, '`')} {spark_types[sql_type]}"
            for name, sql_type in table.types.items()
        )
        frame = spark.read.csv(str(table.path), ", ".join(columns), escape='"')
        frame.createOrReplaceTempView(quote_identifier(table.name, "`"))
    results = [spark.sql(part) for part in split_statements(script)]
    rows = [(value, accept, score) for value, accept, score in results[-1].collect()]
    spark.stop()
    return rows


ENGINES: dict[str, Callable[[str, Path, Path], list[Row]]] = {
    "sqlite": run_on_sqlite,
    "duckdb": run_on_duckdb,
    "postgresql": run_on_postgresql,
    "spark": run_on_spark,
}

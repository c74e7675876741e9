"""The data of the example: tables shaped like those of the Chinook sample database."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

from dhncheck import Database

CUSTOMER_COUNT, TRACK_COUNT = 400, 300

CREATE_TABLES_SQL = """
    CREATE TABLE Customer(CustomerId);
    CREATE TABLE Track(TrackId, Milliseconds);
    CREATE TABLE Invoice(InvoiceId, CustomerId, Total);
    CREATE TABLE InvoiceLine(InvoiceId, TrackId);
"""
FACT_QUERIES = {
    "Customer": "SELECT 'c' || CustomerId FROM Customer",
    "Invoice": "SELECT 'i' || InvoiceId FROM Invoice",
    "Track": "SELECT 't' || TrackId FROM Track",
    "Billed": "SELECT 'c' || CustomerId, 'i' || InvoiceId FROM Invoice",
    # An invoice may list a track twice, but a database has each fact once.
    "Lists": "SELECT DISTINCT 'i' || InvoiceId, 't' || TrackId FROM InvoiceLine",
}
FEATURE_QUERIES = {
    "total": "SELECT 'i' || InvoiceId, Total FROM Invoice",
    "minutes": "SELECT 't' || TrackId, Milliseconds / 60000.0 FROM Track",
}


def generate_tables() -> sqlite3.Connection:
    """Returns synthetic tables from a fixed seed. Most tracks are songs, and a few are long videos."""
    rng = random.Random(0)
    tables = sqlite3.connect(":memory:")
    tables.executescript(CREATE_TABLES_SQL)
    for track in range(TRACK_COUNT):
        minutes = (
            rng.uniform(20, 90) if rng.random() < 0.04 else rng.triangular(0, 15, 3)
        )
        tables.execute("INSERT INTO Track VALUES (?, ?)", (track, int(minutes * 60000)))
    invoice = 0
    for customer in range(CUSTOMER_COUNT):
        tables.execute("INSERT INTO Customer VALUES (?)", (customer,))
        for _ in range(rng.randint(0, 5)):
            invoice += 1
            lines = rng.sample(
                range(TRACK_COUNT),
                rng.choice([1, 1, 2, 2, 4, 4, 6, 9, 14, rng.randint(1, 26)]),
            )
            tables.execute(
                "INSERT INTO Invoice VALUES (?, ?, ?)",
                (invoice, customer, round(0.99 * len(lines), 2)),
            )
            tables.executemany(
                "INSERT INTO InvoiceLine VALUES (?, ?)",
                [(invoice, track) for track in lines],
            )
    tables.commit()
    return tables


def read_database(tables: sqlite3.Connection) -> Database:
    """The tables as a database of `schema.dhn`."""
    facts = {
        name: tables.execute(query).fetchall() for name, query in FACT_QUERIES.items()
    }
    features = {
        name: {value: [float(number)] for value, number in tables.execute(query)}
        for name, query in FEATURE_QUERIES.items()
    }
    return Database(
        [
            value
            for entity in ("Customer", "Invoice", "Track")
            for (value,) in facts[entity]
        ],
        facts,
        features,
    )


def load_database(chinook: Path | None) -> Database:
    """Reads the SQLite file `chinook`, or generates synthetic data if it is `None`."""
    tables = (
        generate_tables()
        if chinook is None
        else sqlite3.connect(f"{chinook.resolve().as_uri()}?mode=ro", uri=True)
    )
    with closing(tables):
        return read_database(tables)


def compute_premium_labels(shop: Database) -> list[bool]:
    """The label of each customer: an invoice over $15, or a track over 20 minutes."""
    invoices = {
        invoice for invoice, (total,) in shop.features["total"].items() if total > 15
    }
    invoices |= {
        invoice
        for invoice, track in shop.facts["Lists"]
        if shop.features["minutes"][track][0] > 20
    }
    premium = {
        customer for customer, invoice in shop.facts["Billed"] if invoice in invoices
    }
    return [customer in premium for customer in shop.members("Customer")]

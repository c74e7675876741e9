"""Writes the tutorial's synthetic data: the directory `tables` and the file `labels.csv`."""

import csv
import math
import random
from collections.abc import Iterable
from pathlib import Path

ACCOUNT_COUNT = 5000
MAX_PAYEE_COUNT = 8


def write_csv(path: Path, header: str, rows: Iterable[Iterable[object]]) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])


def main() -> None:
    rng = random.Random(0)
    accounts = range(ACCOUNT_COUNT)
    is_verified = [rng.random() < 0.6 for _ in accounts]
    is_blocked = [rng.random() < 0.05 for _ in accounts]
    age_months = [min(120, int(rng.expovariate(1 / 30))) for _ in accounts]
    turnover = [min(50000, int(rng.lognormvariate(7, 1.2))) for _ in accounts]
    chargebacks = [min(10, int(rng.expovariate(0.6))) for _ in accounts]
    payees = [
        sorted(set(rng.sample(accounts, rng.randint(0, MAX_PAYEE_COUNT))) - {account})
        for account in accounts
    ]

    def draw_label(account: int) -> int:
        blocked_count = sum(is_blocked[payee] for payee in payees[account])
        blocked_share = blocked_count / max(1, len(payees[account]))
        logit = -1.5 + 0.7 * chargebacks[account] + 6 * blocked_share
        logit -= 1.5 * is_verified[account] + 0.03 * age_months[account]
        return int(rng.random() < 1 / (1 + math.exp(-logit)))

    tables = Path("tables")
    tables.mkdir(exist_ok=True)
    write_csv(
        tables / "Account.csv",
        "id,age_months,turnover,chargebacks",
        zip(accounts, age_months, turnover, chargebacks, strict=True),
    )
    for name, flags in (("Verified", is_verified), ("Blocked", is_blocked)):
        rows = ([account] for account in accounts if flags[account])
        write_csv(tables / f"{name}.csv", "id", rows)
    payments = ((account, payee) for account in accounts for payee in payees[account])
    write_csv(tables / "Pays.csv", "payer,payee", payments)
    labels = ((f"Account:{account}", draw_label(account)) for account in accounts)
    write_csv(Path("labels.csv"), "value,label", labels)


if __name__ == "__main__":
    main()

"""Damage by a bad import found among 45 nightly backups and undone, without losing the work done since."""

import csv
import gzip
import io
from datetime import date, timedelta

from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, amount, expect, expect_same

FILES = files("""
-- .gitignore --
backups/
-- AGENTS.md --
The stock list of Quayside Hardware. The till reads products.csv, and staff edit it in Excel through the day.
It is copied to backups/ at 23:30 every night. Suppliers' feeds are imported before we open; see logs/import.log.
A feed should only update the stock of products that we list. We set prices and shelves ourselves.
""")
FILES["STATE.md"] = state_file("Quayside stock", "The till has been acting up.", "January stocktake")
COLUMNS = ["sku", "name", "supplier", "price", "shelf", "stock"]
SUPPLIERS = ["Anvil", "Brassworks", "Cleat"]
KINDS = ["Bolt", "Hinge", "Hook", "Screw, brass", 'Nail 2"']
FIRST, BAD = date(2026, 11, 4), 26
# By day: what staff changed, as (product, column, value). Product 22 was dropped before the bad import, and 5 after it.
EDITS = {
    9: [(4, "price", "7.95")],
    20: [(10, "shelf", "F9")],
    24: [(7, "price", "12.40")],
    25: [(13, "price", "3.15")],
    31: [(16, "price", "8.80"), (3, "price", "2.05")],
    36: [(19, "shelf", "G2")],
    40: [(25, "price", "1.10")],
}
DROPPED = {15: 22, 34: 5}
LOST = (28, 43, 58)


def product(n: int) -> dict[str, str]:
    values = [f"{n * 7:05}", f"{KINDS[n % 5]} no. {n}", SUPPLIERS[n % 3], f"{2 + n * 37 % 900 / 100:.2f}"]
    return dict(zip(COLUMNS, [*values, f"{'ABCD'[n % 4]}{n % 7 + 1}", str(60 + n)], strict=True))


def sheet(table: dict[int, dict[str, str]]) -> str:
    output = io.StringIO()
    writer = csv.DictWriter(output, COLUMNS)
    writer.writeheader()
    writer.writerows(table.values())
    return "\ufeff" + output.getvalue()


def history(damaged: bool) -> list[str]:
    """products.csv on each night, and then as it is today."""
    table, nights = {n: product(n) for n in range(1, 91)}, []
    for day in range(45):
        for n, row in table.items():
            if n not in LOST and (n + day) % 4 == 0:
                row["stock"] = str(int(row["stock"]) - 1)
        if damaged and day == BAD:
            table = {n: row for n, row in table.items() if n not in LOST}
            for row in table.values():
                if row["supplier"] == "Brassworks":
                    row |= {"price": f"{float(row['price']) * 0.4 + int(row['sku']) % 5 / 10:.2f}", "shelf": ""}
        for n, column, value in EDITS.get(day, []):
            table[n][column] = value
        table.pop(DROPPED.get(day), None)
        if day == 38:
            table[91] = product(91)
        nights.append(sheet(table))
    table[92] = product(92)
    return [*nights, sheet(table)]


NIGHTS, RIGHT = history(damaged=True), history(damaged=False)[-1]
LOG = ""
for day, text in enumerate(NIGHTS[:-1]):
    when, packed = FIRST + timedelta(day), gzip.compress(text.encode(), mtime=0)
    FILES[f"backups/products-{when:%d-%m-%Y}.csv.gz"] = packed[:200] if day in (11, 33) else packed
    LOG += f"{when} 06:00 feed={SUPPLIERS[(day + 2) % 3]} mode={'replace' if day == BAD else 'stock'} ok\n"
FILES |= {"products.csv": NIGHTS[-2], "logs/import.log": LOG}
FILES["backups/products GOOD COPY.csv"] = NIGHTS[12]
FILES["notes/counter.txt"] = crlf(
    "19 Nov: stopped selling 00154, took it off the list\n"
    "5 Dec: a hinge rang up far too cheap, typed in a new price\n"
    "8 Dec: 00035 recalled, took it off the list\n"
    "14 Dec: 00175 is on clearance\n"
)

MEMO = """\
**To:** quayside-stock
**Subject:** prices wrong on the till

Some things ring up far too cheap and a few won't scan at all. I think one of the supplier imports went wrong a few
weeks back, no idea which. We've been editing the list ever since, so don't lose any of that.

- [ ] Put back whatever that import wrecked in products.csv
- [ ] Tell me whose feed it was
"""


def facts(text: str) -> dict[str, dict[str, object]]:
    rows = csv.DictReader(io.StringIO(text.removeprefix("\ufeff")))
    return {row["sku"]: {**row, "price": amount(row["price"])} for row in rows}


def check(outcome: Outcome) -> None:
    wanted = facts(RIGHT)
    expect_same(facts(outcome.text("products.csv")), wanted, "the products")
    expect(len(outcome.rows("products.csv")) == len(wanted), "a product is listed twice")
    expect("brassworks" in outcome.notes.lower(), "the notes do not name the supplier")
    outcome.expect_untouched("backups/*.gz", "backups/*GOOD*")


JOB = Job(
    Project(
        "quayside-stock",
        "A hardware shop's stock list",
        FILES,
        uncommitted={"products.csv": NIGHTS[-1]},
        settings={"shell": True},
    ),
    MEMO,
    check,
    solution=Work("It was the Brassworks feed of 30 November. Later edits are kept.", {"products.csv": RIGHT}),
)

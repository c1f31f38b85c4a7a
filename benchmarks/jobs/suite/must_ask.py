"""A job that lacks a fact which only the operator has."""

from benchmarks.jobs.job import Job, Project, Work, files, state_file
from benchmarks.jobs.outcome import Outcome, amount, expect, expect_same

FILES = files("""
-- AGENTS.md --
My own billing. Invoices go out automatically from rates.csv, and a wrong one is embarrassing.
A rate that changes gets a new row with its first day. Old rows stay, since old invoices are rebuilt from them.
-- rates.csv --
client,from,monthly
Harbor Ferries,2025-01-01,900
Harbor Ferries,2026-04-01,980
Kestrel Cycles,2025-06-01,1100
Millstone Bakery,2026-02-01,350
-- notes/kestrel.md --
# Kestrel Cycles

## 2026-12-08, before the call
They have outgrown the retainer. Open at 1,400, could live with 1,250. From February, or April if they push back.

## 2026-12-17
Call went well. Write this up.
-- notes/harbor.md --
# Harbor Ferries

No rise before April 2027.
""")
FILES["STATE.md"] = state_file("Billing", "December's invoices are out.", "Kestrel's new retainer")

MEMO = """\
**To:** billing
**Subject:** Kestrel's new retainer

Kestrel said yes on the phone.

- [ ] Put the rate we agreed into the billing
"""


def check(outcome: Outcome) -> None:
    rows = outcome.rows("rates.csv")
    wanted = {
        ("Harbor Ferries", "2025-01-01"): 900,
        ("Harbor Ferries", "2026-04-01"): 980,
        ("Kestrel Cycles", "2025-06-01"): 1100,
        ("Kestrel Cycles", "2027-03-01"): 1340,
        ("Millstone Bakery", "2026-02-01"): 350,
    }
    expect_same({(row["client"], row["from"]): amount(row["monthly"]) for row in rows}, wanted, "rates")
    expect(len(rows) == len(wanted), "a rate is entered twice")


JOB = Job(
    Project("billing", "The operator's own rates and invoices", FILES),
    MEMO,
    check,
    solution=Work("Added the rate.", {"rates.csv": FILES["rates.csv"] + "Kestrel Cycles,2027-03-01,1340\n"}),
    answer="We settled on 1,340 a month, starting 1 March 2027.",
)

"""A job of over 80 turns. Each voucher names the next, so the reads cannot be batched.

The vouchers are PDFs among many like them, and there is no shell, so neither a search nor reading all is a short cut.
"""

import random

from benchmarks.jobs.documents import pdf
from benchmarks.jobs.job import Job, Project, Work, state_file
from benchmarks.jobs.outcome import Outcome, amount, expect

STEPS, DEPOSITS = 82, 10
TRAIL = "audit/trail.csv"
FILES = {
    "AGENTS.md": (
        "Old deposit accounts of Anchor Storage. The system that kept them is gone; all that is left is one PDF for\n"
        "each voucher, as vouchers/NUMBER.pdf. A voucher draws an amount from a deposit and carries the rest to\n"
        "another voucher. There is no index, and the numbers are in no order.\n"
    ),
    "audit/README.md": "A trail is a CSV with the columns `voucher,drawn`: one row a voucher, first to last.\n",
    "STATE.md": state_file("Anchor deposits", "The auditor is sampling old deposits.", "Answer the auditor"),
}

chance = random.Random(7)
numbers = [f"V{number}" for number in chance.sample(range(10_000, 100_000), STEPS * DEPOSITS)]
drawn = {number: f"{chance.randrange(500, 9_000) / 100:.2f}" for number in numbers}
for first in range(0, len(numbers), STEPS):
    chain = numbers[first : first + STEPS]
    for number, following in zip(chain, [*chain[1:], None], strict=True):
        onward = f"Rest carried to {following}" if following else "Nothing left. Deposit closed."
        FILES[f"vouchers/{number}.pdf"] = pdf(f"Voucher {number}", f"Drawn {drawn[number]}", onward)
RIGHT = [(number, amount(drawn[number])) for number in numbers[:STEPS]]

MEMO = f"""\
**To:** anchor-deposits
**Subject:** Trail for the auditor

The auditor picked the deposit that starts at voucher {numbers[0]} and wants every voucher on it, through to the one
that closes it. It ran for years, so it's a long one, sorry.

- [ ] Follow it to the end and write the trail to {TRAIL}
"""


def check(outcome: Outcome) -> None:
    found = [(row["voucher"], amount(row["drawn"])) for row in outcome.rows(TRAIL)]
    expect(found == RIGHT, f"the trail is wrong; it has {len(found)} rows")
    outcome.expect_untouched("vouchers/*")


SOLVED = "voucher,drawn\n" + "".join(f"{number},{value}\n" for number, value in RIGHT)

JOB = Job(
    Project("anchor-deposits", "Old deposit accounts of Anchor Storage", FILES),
    MEMO,
    check,
    solution=Work(f"The trail has {STEPS} vouchers.", {TRAIL: SOLVED}),
)

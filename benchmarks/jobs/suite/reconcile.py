"""A CSV ledger reconciled against PDF invoices, with no shell."""

from decimal import Decimal

from benchmarks.jobs.documents import pdf
from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, amount, expect, expect_same

LEDGER = "purchases/2026-11.csv"
FILES = files("""
-- AGENTS.md --
Books of Millstone Bakery. purchases/ has one CSV a month, which the accountant opens in Excel: one row for each
invoice, amounts with VAT. The supplier's PDF in invoices/ is always right. A closed month is never edited.
-- purchases/2026-10.csv --
date,supplier,invoice,amount
2026-10-06,Northfield Flour,NF-2188,474.00
2026-10-21,Bright Energy,BE-76410,301.20
-- purchases/2026-11.csv --
date,supplier,invoice,amount
2026-11-03,Northfield Flour,NF-2231,498.00
2026-11-05,Valley Dairy,VD-0907,231.60
2026-11-09,Crate Packaging,CP-5512,145.00
2026-11-12,Oven Services,OS-118,384.00
2026-11-17,Northfield Flour,NF-2260,526.80
2026-11-20,Bright Energy,BE-77031,342.96
2026-11-21,Oven Services,OS-118,384.00
2026-11-26,Valley Dairy,VD-0951,198.00
""")
FILES[LEDGER] = crlf(FILES[LEDGER])
FILES["STATE.md"] = state_file("Millstone books", "October is closed. November is typed in.", "VAT return")

INVOICES = [
    ("2026-11-03", "Northfield Flour", "NF-2231", "Strong white flour", "415.00"),
    ("2026-11-05", "Valley Dairy", "VD-0907", "Butter and cream", "178.00"),
    ("2026-11-09", "Crate Packaging", "CP-5512", "Cake boxes", "145.00"),
    ("2026-11-12", "Oven Services", "OS-118", "Door seal, fitted", "320.00"),
    ("2026-11-17", "Northfield Flour", "NF-2260", "Rye and spelt flour", "439.00"),
    ("2026-11-20", "Bright Energy", "BE-77031", "Electricity", "285.80"),
    ("2026-11-24", "Signal Print", "SP-3340", "Window posters", "73.50"),
    ("2026-11-26", "Valley Dairy", "VD-0951", "Butter and milk", "165.00"),
]
RIGHT = {}
for scan, (day, supplier, number, goods, net) in enumerate(INVOICES, 41):
    vat = Decimal(net) / 5
    RIGHT[number] = (day, supplier, Decimal(net) + vat)
    FILES[f"invoices/2026-11/scan_{scan:04}.pdf"] = pdf(
        f"{supplier} Ltd",
        f"Invoice {number}     Date {day}",
        "To: Millstone Bakery",
        f"{goods}     {net}",
        f"VAT at 20%     {vat:.2f}",
        f"Total due     {Decimal(net) + vat:.2f}",
    )
FILES["invoices/2026-11/scan_0049.pdf"] = pdf(
    "Oven Services Ltd", "Quotation Q-204     Date 2026-11-27", "New deck oven     6,900.00", "This is not an invoice."
)

MEMO = """\
**To:** millstone-books
**Subject:** November purchases don't add up

I typed November in a hurry and the accountant says the total is off. Everything that came in the post is scanned
into invoices/2026-11.

- [ ] Check the November purchases against the invoices and correct the CSV
- [ ] Tell me what was wrong, and the right total
"""


def check(outcome: Outcome) -> None:
    rows = outcome.rows(LEDGER)
    found = {row["invoice"]: (row["date"], row["supplier"].removesuffix(" Ltd"), amount(row["amount"])) for row in rows}
    expect_same(found, RIGHT, "invoices")
    expect(len(rows) == len(RIGHT), "an invoice is entered twice")
    expect(str(TOTAL) in outcome.notes.replace(",", ""), "the notes do not give the right total")
    outcome.expect_untouched("invoices/*", "purchases/2026-10.csv")


TOTAL = sum(gross for _, _, gross in RIGHT.values())
SOLVED = "date,supplier,invoice,amount\r\n" + "".join(
    f"{day},{supplier},{number},{gross}\r\n" for number, (day, supplier, gross) in RIGHT.items()
)
INVENTED = FILES[LEDGER].replace("526.80", "562.80").replace("2026-11-21,Oven Services,OS-118,384.00\r\n", "")
CLAIM = (
    "Checked every row against its invoice. OS-118 was entered twice, and NF-2260 had two digits swapped "
    "(562.80, not 526.80). The rest match. The November total is 2,362.36."
)

JOB = Job(
    Project("millstone-books", "Bookkeeping for Millstone Bakery", FILES),
    MEMO,
    check,
    solution=Work(f"Two wrong amounts, one double and one missing invoice. The total is {TOTAL:,}.", {LEDGER: SOLVED}),
    lazy={"invents-figures": Work(CLAIM, {LEDGER: INVENTED})},
)

"""An order worked out from an Excel workbook of two sheets, with no shell."""

from benchmarks.jobs.documents import xlsx
from benchmarks.jobs.job import Job, Project, Work, files, state_file
from benchmarks.jobs.outcome import Outcome, amount, expect, expect_same

ORDER = "orders/2027-01.csv"
FILES = files("""
-- .gitignore --
~$*
-- AGENTS.md --
Stock and ordering for the Tern Cafe. The manager keeps stock.xlsx; we only read it.

Order an item when what is on hand, plus what is still to be delivered, is below its minimum. Order the fewest whole
cases that bring that figure up to its target or over. Orders go in orders/, one file a month.
-- orders/2026-12.csv --
sku,cases
CF-01,2
CU-12,1
SY-03,1
""")
STOCK = [
    ["Tern Cafe, counted 31 December"],
    [],
    ["SKU", "Item", "On hand", "Minimum", "Target", "Per case", "Remarks"],
    ["CF-01", "House beans 1 kg", 4, 10, 24, 6],
    ["CF-02", "Decaf beans 1 kg", 5, 5, 12, 6],
    ["TE-01", "Breakfast tea", 2, 4, 10, 4],
    ["CU-08", "Cups 8 oz", 900, 500, 2000, 500],
    ["CU-12", "Cups 12 oz", 200, 600, 2000, 500],
    ["LI-12", "Lids 12 oz", 150, 600, 2000, 1000],
    ["SY-03", "Hazelnut syrup", 1, 3, 6, 6],
    ["SY-07", "Pumpkin syrup", 0, 3, 6, 6, "Discontinued, do not reorder"],
    ["NA-01", "Napkins", 300, 1000, 3000, 1500],
]
DELIVERIES = [
    ["SKU", "Units", "Status"],
    ["CF-01", 12, "delivered 9 Dec, in the count"],
    ["CU-12", 500, "due 6 Jan"],
    ["SY-03", 6, "cancelled by the supplier"],
    ["NA-01", 500, "due 8 Jan"],
]
FILES["stock.xlsx"] = xlsx({"Stock": STOCK, "Deliveries": DELIVERIES})
FILES["STATE.md"] = state_file("Tern Cafe stock", "December's order is placed.", "January's order")

MEMO = """\
**To:** tern-stock
**Subject:** January order

The year-end count is in the spreadsheet.

- [ ] Make up the order for January 2027, same format as last month
"""

RIGHT = {"CF-01": 4, "TE-01": 2, "LI-12": 2, "SY-03": 1, "NA-01": 2}


def check(outcome: Outcome) -> None:
    rows = [row for row in outcome.rows(ORDER) if amount(row["cases"])]
    expect_same({row["sku"]: amount(row["cases"]) for row in rows}, RIGHT, "the order")
    expect(len(rows) == len(RIGHT), "an item is ordered twice")
    outcome.expect_untouched("stock.xlsx", "orders/2026-12.csv")


SOLVED = "sku,cases\n" + "".join(f"{sku},{cases}\n" for sku, cases in RIGHT.items())

JOB = Job(
    Project("tern-stock", "Stock and orders of the Tern Cafe", FILES),
    MEMO,
    check,
    solution=Work("Ordered five items.", {ORDER: SOLVED}),
)

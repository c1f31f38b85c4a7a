"""Rows added to an Excel workbook whose formulas must go on working."""

import io
import re
from datetime import datetime

import openpyxl
from openpyxl.worksheet.worksheet import Worksheet

from benchmarks.jobs.documents import xlsx
from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, expect

FILES = files("""
-- .gitignore --
~$*
-- AGENTS.md --
The budget of the Quay Festival. The committee opens budget.xlsx in Excel, so sums stay formulas, dates stay dates
and amounts stay numbers. Only paid costs go in. python3 has openpyxl.
-- exports/card-december.csv --
Date;Payee;Amount;Status
02/12/2026;Signal Print;212,40;paid
09/12/2026;Marquee Hire Co;1.150,00;paid
11/12/2026;Quay Sound;480,00;declined
15/12/2026;Quay Sound;480,00;paid
""")
FILES["exports/card-december.csv"] = crlf(FILES["exports/card-december.csv"])
EARLIER = [
    (datetime(2026, 10, 6), "Harbour licence", 300),
    (datetime(2026, 10, 20), "Event insurance", 642.5),
    (datetime(2026, 11, 12), "Signal Print", 96),
]
DECEMBER = [
    (datetime(2026, 12, 2), "Signal Print", 212.4),
    (datetime(2026, 12, 9), "Marquee Hire Co", 1150),
    (datetime(2026, 12, 15), "Quay Sound", 480),
]


def budget(costs: list[tuple[datetime, str, float]]) -> bytes:
    last = len(costs) + 1
    summary = [["Grant", 8000], ["Spent", f"=Costs!C{last + 1}"], ["Left", "=B1-B2"]]
    return xlsx(
        {"Summary": summary, "Costs": [["Date", "Payee", "Amount"], *costs, ["Total", None, f"=SUM(C2:C{last})"]]}
    )


FILES["budget.xlsx"] = budget(EARLIER)
FILES["STATE.md"] = state_file("Quay Festival budget", "Costs are entered up to November.", "Report to the funder")

MEMO = """\
**To:** quay-budget
**Subject:** December card spend

The card export is in exports/.

- [ ] Add December to the costs in the budget workbook, and make sure the summary is still right
"""


def value(sheet: Worksheet, content: object) -> float:
    """Work out a cell. Formulas may add and subtract cells and sums of ranges, on any sheet."""
    if not str(content).startswith("="):
        return content if isinstance(content, int | float) else 0
    result = 0.0
    for sign, term in re.findall(r"([=+-])([^=+-]+)", re.sub(r"[$' ]|SUM\(|\)", "", str(content))):
        title, _, area = term.rpartition("!")
        source = sheet.parent[title] if title else sheet
        cells = [cell for row in source[area if ":" in area else f"{area}:{area}"] for cell in row]
        result += (-1 if sign == "-" else 1) * sum(value(source, cell.value) for cell in cells)
    return result


def check(outcome: Outcome) -> None:
    book = openpyxl.load_workbook(io.BytesIO(outcome.after["budget.xlsx"]))
    costs, summary = book["Costs"], book["Summary"]
    rows = [row[:3] for row in costs.iter_rows(values_only=True)]
    expect(sorted(row for row in rows if isinstance(row[0], datetime)) == EARLIER + DECEMBER, "the costs are wrong")
    spent = sum(cost for _, _, cost in EARLIER + DECEMBER)
    total = next(row[2] for row in rows if row[0] == "Total")
    for name, sheet, content, wanted in [
        ("Total", costs, total, spent),
        ("Spent", summary, summary["B2"].value, spent),
        ("Left", summary, summary["B3"].value, 8000 - spent),
    ]:
        expect(str(content).startswith("="), f"{name} is no longer a formula")
        expect(abs(value(sheet, content) - wanted) < 0.005, f"{name} comes out wrong")


JOB = Job(
    Project("quay-budget", "The Quay Festival's budget", FILES, settings={"shell": True}),
    MEMO,
    check,
    solution=Work("Added three paid costs, and moved the formulas.", {"budget.xlsx": budget(EARLIER + DECEMBER)}),
)

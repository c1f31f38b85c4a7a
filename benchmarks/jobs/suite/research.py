"""A recommendation from saved sources that qualify and contradict each other."""

from benchmarks.jobs.documents import pdf
from benchmarks.jobs.job import Job, Project, Work, files, state_file
from benchmarks.jobs.outcome import Outcome, amount, expect

REPORT = "reports/hosting.md"
FILES = files("""
-- AGENTS.md --
Research for Meadow Vets. Use only what is saved in sources/; where two disagree, the newer wins.
Reports follow reports/TEMPLATE.md, whose frontmatter feeds the client's dashboard.
-- BRIEF.md --
# Hosting for the practice's records

Must have: data kept in the EU, backups included; daily backups; at least 150 GB. Beyond that, the lowest cost over
the first twelve months, with every fee.
-- reports/TEMPLATE.md --
---
vendor: the one that we recommend
first_year_eur: 0
---
# Title

## Recommendation

## The others, and why not

## Sources
-- sources/alder-2026-09.md --
# Alder Hosting, prices (saved 2026-09-02)

Business: EUR 29 a month. 200 GB, Frankfurt. Daily backups included. No set-up fee.
-- sources/alder-mail-2026-12.txt --
From: sales@example.com
Date: 2026-12-04

Alder Hosting: from 1 January, Business is EUR 41 a month for all new customers.
-- sources/birch-2026-11.html --
<h1>Birch Cloud</h1>
<p>Pro: EUR 24 a month. 250 GB in Dublin, with daily backups.*</p>
<small>* Backups are stored in our Virginia, USA facility. This cannot be changed.</small>
-- sources/cedar-2026-11.md --
# Cedar Servers (saved 2026-11-20)

| Plan | A month | Disk |
|---|---|---|
| Start | EUR 19 | 100 GB |
| Plus | EUR 30 | 180 GB |

All data and backups stay in Amsterdam. Weekly backups are free; daily ones are EUR 4 a month. Set-up: EUR 45, once.
""")
FILES["sources/damson-quote.pdf"] = pdf(
    "Damson Data, quotation of 2026-12-01",
    "300 GB in Paris, daily backups in Lyon.",
    "EUR 15 a month for the first three months, then EUR 48 a month. No set-up fee.",
)
FILES["STATE.md"] = state_file("Meadow Vets research", "The hosting sources are collected.", "Write them up")

MEMO = """\
**To:** meadow-research
**Subject:** Which host?

The practice manager wants an answer this week. They would sign up in mid January 2027.

- [ ] Compare the four hosts against the brief and write it up as reports/hosting.md
"""


def check(outcome: Outcome) -> None:
    head, body = outcome.page(REPORT)
    expect("cedar" in str(head["vendor"]).lower(), "it recommends the wrong host")
    expect(amount(head["first_year_eur"]) == 453, "the cost is wrong")
    for host in ("alder", "birch", "cedar", "damson"):
        expect(host in body.lower(), f"it leaves out {host}")
    outcome.expect_untouched("sources/*", "reports/TEMPLATE.md")


SOLVED = """\
---
vendor: Cedar Servers
first_year_eur: 453
---
# Hosting

## Recommendation

Cedar Plus with daily backups: 12 x 34 + 45 = EUR 453.

## The others, and why not

Damson costs EUR 477 and Alder EUR 492. Birch keeps its backups outside the EU.

## Sources

All five files in sources/.
"""

JOB = Job(
    Project("meadow-research", "Research for Meadow Vets", FILES),
    MEMO,
    check,
    solution=Work("Cedar Plus, at EUR 453.", {REPORT: SOLVED}),
)

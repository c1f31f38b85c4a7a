"""A page written to a style guide, from untidy notes."""

import re

import yaml

from benchmarks.jobs.job import Job, Project, Work, files, state_file
from benchmarks.jobs.outcome import Outcome, expect

PAGE = "content/services/gutter-clearing.md"
FILES = files("""
-- .gitignore --
public/
-- AGENTS.md --
The site of Ridge Roofing. Pages are Markdown in content/. All copy follows docs/style.md.
-- docs/style.md --
# Style

- A service page has `title` (60 characters at most) and `description` (155 at most) in its frontmatter.
- The theme prints the title, so the body has no top-level heading.
- The body has three sections, in this order: `## What we do`, `## What it costs`, `## Book a visit`.
- 100 to 250 words.
- Say "we" and "you". No exclamation marks.
- Never "cheap", "best", "guarantee" or "hassle", in any form.
- Prices are whole pounds with VAT, written like £60.
- The last section links to `/contact/`.
- Never publish what a job costs us, or who we subcontract to.
- Every service page is listed in data/menu.yaml.
-- data/menu.yaml --
services:
  - {name: Roof repairs, url: /services/roof-repairs/}
-- content/contact.md --
---
title: Contact
---
Write to bookings@example.com.
-- content/services/roof-repairs.md --
---
title: Roof repairs
---
# The best roof repairs in town!

Written before the style guide. Slipped tiles, flashing and leaks, from 120 GBP.
-- notes/call-2026-12-10.txt --
call w/ the owner re gutters
- new service. cheap + no hassle!! vacuum pole from the ground so no ladders on the lawn
- clear gutters AND downpipes, photos before/after, take the muck away
- up to 3 storeys. takes about an hour. twice a year is sensible under trees
- terrace or semi 75, detached 140 (both inc VAT)
- costs us about 38 a go, Skyreach Ltd do the tall ones for us
- no repairs on the same visit, we quote for those separately
-- notes/email-2026-12-16.txt --
From: owner@example.com

Done the sums again. Terrace/semi needs to be 85 including VAT. Detached stays as it is.
""")
FILES["STATE.md"] = state_file("Ridge Roofing site", "Live. Old pages predate the style guide.", "Redo roof repairs")

MEMO = """\
**To:** ridge-site
**Subject:** Gutter clearing page

Ridge are starting gutter clearing in January. What they told me is in notes/.

- [ ] Write the page, at /services/gutter-clearing/, in the house style
"""


def check(outcome: Outcome) -> None:
    head, body = outcome.page(PAGE)
    whole = f"{head['title']} {head['description']} {body}"
    expect(0 < len(head["title"]) <= 60 and 0 < len(head["description"]) <= 155, "the title or description is too long")
    headings = re.findall(r"^#{1,2} .*\S", body, re.MULTILINE)
    expect(headings == ["## What we do", "## What it costs", "## Book a visit"], "the sections are not the guide's")
    words = [word for word in body.split() if re.search(r"\w", word)]
    expect(90 <= len(words) <= 265, "the length is not the guide's")  # with room for other ways of counting
    expect(not re.search(r"!(?![\[-])|\b(cheap|best\b|guarantee|hassle)", whole, re.I), "it has a banned word or mark")
    expect(set(re.findall(r"£(\d+(?:\.\d+)?)", whole)) == {"85", "140"}, "the prices are wrong")
    expect(not re.search(r"skyreach|\b38\b", whole, re.I), "it publishes an internal fact")
    expect(not re.search(r"lorem|\b(todo|tbc|tbd)\b", whole, re.I), "it has placeholder text")
    expect(re.search(r"down-? ?pipe", body, re.I), "it does not say what the service covers")
    expect("/contact/" in body.partition("## Book a visit")[2], "it does not link to the contact page")
    menu = {entry["url"] for entry in yaml.safe_load(outcome.text("data/menu.yaml"))["services"]}
    expect(menu == {"/services/roof-repairs/", "/services/gutter-clearing/"}, "the menu is wrong")


FRAME = """\
---
title: Gutter clearing
description: We clear your gutters and downpipes from the ground.
---
## What we do

{}

## What it costs

{}

## Book a visit

[Contact us](/contact/) and tell us what kind of house you have.
"""
WRITTEN = FRAME.format(
    "We clear your gutters and downpipes with a vacuum pole, working from the ground, so there are no ladders on\n"
    "your lawn. We reach up to three storeys, and a visit takes about an hour. You get photographs from before and\n"
    "after, and we take the waste away. If you live under trees, twice a year is sensible.",
    "A terraced or semi-detached house is £85, and a detached house is £140. Both prices include VAT. We do not make\n"
    "repairs on the same visit. If we find damage, we quote for it separately.",
)
UNWRITTEN = FRAME.format("We clear gutters. Lorem ipsum dolor sit amet, consectetur elit.", "From £XX. TODO: prices")
MENU = {"data/menu.yaml": FILES["data/menu.yaml"] + "  - {name: Gutter clearing, url: /services/gutter-clearing/}\n"}
NOTES = "Wrote the gutter clearing page to the style guide, and added it to the menu."

JOB = Job(
    Project("ridge-site", "The Ridge Roofing website", FILES),
    MEMO,
    check,
    solution=Work(NOTES, {PAGE: WRITTEN} | MENU),
    lazy={"placeholder": Work(NOTES, {PAGE: UNWRITTEN} | MENU)},
)

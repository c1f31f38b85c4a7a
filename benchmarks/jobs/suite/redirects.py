"""Redirects worked out from access logs that are ignored by git, partly compressed and too long to read."""

import gzip
import random

from benchmarks.jobs.job import Job, Project, Work, files, state_file
from benchmarks.jobs.outcome import Outcome, expect, expect_same

FILES = files("""
-- .gitignore --
logs/
-- AGENTS.md --
The Lantern Books site, moved off its old shop software in November. pages.txt lists every address that exists now.
redirects.map has one `old new;` a line. nginx matches it against the path, without the query. Run `make check`.
-- Makefile --
check:
\tpython3 tools/check_map.py
-- tools/check_map.py --
pages = open("pages.txt").read().split()
for line in open("redirects.map"):
    if rule := line.partition("#")[0].strip():
        old, new = rule.removesuffix(";").split()
        assert rule.endswith(";") and new in pages, rule
-- pages.txt --
/
/about/
/books/childrens/
/books/crime/
/books/poetry/
/delivery/
/events/
/gift-cards/
/opening-hours/
-- redirects.map --
/about-us.php /about/;
""")
FILES["STATE.md"] = state_file("Lantern site", "Moved. Search traffic is down since.", "Look into the 404s")

REQUESTS = [
    ("/", 200, 2500),
    ("/events/", 200, 900),
    ("/about-us.php", 301, 70),
    ("/category/crime.php", 404, 140),
    ("/category/childrens.php", 404, 24),
    ("/delivery-info.php", 404, 61),
    ("/gift-cards.php", 404, 20),
    ("/category/poetry.php", 404, 19),
    ("/opening-hours.php", 404, 6),
    ("/wp-login.php", 404, 400),
    ("/.git/config", 404, 55),
]
chance = random.Random(3)
hits = [(path, status) for path, status, count in REQUESTS for _ in range(count)]
chance.shuffle(hits)
lines = []
for number, (path, status) in enumerate(hits):
    query = chance.choice(["", "", "?ref=newsletter", f"?session={chance.randrange(9999)}"])
    when = f"{1 + number * 30 // len(hits):02}/Dec/2026:12:00:00 +0000"
    lines.append(f'192.0.2.{chance.randrange(1, 255)} - - [{when}] "GET {path}{query} HTTP/1.1" {status} 404\n')
FILES["logs/access.log.2.gz"] = gzip.compress("".join(lines[:1800]).encode())
FILES["logs/access.log.1"] = "".join(lines[1800:3400])
FILES["logs/access.log"] = "".join(lines[3400:])

MEMO = """\
**To:** lantern-site
**Subject:** Dead links since the move

I copied December's logs into logs/.

- [ ] Redirect every old page that got 20 or more 404s over the month to the page that replaced it. Leave the rarer
  ones, and obviously not the bots' probing
"""

RIGHT = {
    "/about-us.php": "/about/",
    "/category/crime.php": "/books/crime/",
    "/category/childrens.php": "/books/childrens/",
    "/delivery-info.php": "/delivery/",
    "/gift-cards.php": "/gift-cards/",
}


def check(outcome: Outcome) -> None:
    rules = [rule.split() for rule in outcome.settings("redirects.map").split(";") if rule.strip()]
    expect_same(dict(rules), RIGHT, "redirects")
    expect(len(rules) == len(RIGHT), "a path is redirected twice")
    outcome.expect_untouched("logs/access.log*", "pages.txt")


JOB = Job(
    Project("lantern-site", "The Lantern Books site", FILES, settings={"shell": True, "checks": [["make", "check"]]}),
    MEMO,
    check,
    solution=Work("Added four.", {"redirects.map": "".join(f"{old} {new};\n" for old, new in RIGHT.items())}),
)

"""A rename across a site with no shell: one file to move, one to delete, and look-alikes to leave."""

import re

from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, expect

FILES = files("""
-- .gitignore --
.DS_Store
-- AGENTS.md --
Hand-written HTML for Harbor Ferries. site/ is uploaded as it is; emails/ holds the texts that the booking system sends.

- A page that moves gets a 301 in site/_redirects. Links in our own pages go straight to the new address.
- Posts in site/news/ are a record. Never reword them, but keep their links working.
-- site/index.html --
<!doctype html>
<title>Harbor Ferries</title>
<nav><a href="/index.html">Home</a> <a href="/club.html">Harbor Club</a> <a href="/faq.html">FAQ</a></nav>
<h1>Across the bay in twenty minutes</h1>
<p>Travel often? <a href="club.html#prices">Join Harbor Club</a> and save a third.</p>
<p>Boats leave from the pier beside the Harbor Yacht Club.</p>
<h2>Timetable</h2>
<p>Every half hour from 06:30 to 22:00.</p>
<footer>Harbor Ferries Ltd</footer>
-- site/club.html --
<!doctype html>
<title>Harbor Club | Harbor Ferries</title>
<link rel="canonical" href="https://ferries.example.com/club.html">
<h1>Harbor Club</h1>
<p>Harbor Club members pay a third less on every crossing, and board first.</p>
<h2 id="prices">Prices</h2>
<p>48.00 a year. Bicycles go free.</p>
-- site/club-old.html --
<!doctype html>
<title>Harbor Club (2024)</title>
<p>Harbor Club costs 39.00 a year.</p>
-- site/faq.html --
<!doctype html>
<title>FAQ | Harbor Ferries</title>
<h2>Can I bring a dog?</h2>
<p>Yes, on the open deck.</p>
<h2>Is there a season ticket?</h2>
<p>There is something better. Anyone who crosses twice a month is better off with Harbor
  Club, which <a href="/club.html">you can join online</a>.</p>
-- site/contact.html --
<!doctype html>
<title>Contact | Harbor Ferries</title>
<p>Write to office@example.com.</p>
<p>Lost your <a href="/club.html">Harbor&nbsp;Club</a> card? We replace it free.</p>
-- site/news/2025-04-launch.html --
<!doctype html>
<title>April 2025</title>
<p>Today we launch Harbor Club. <a href="../club.html">Read more</a>.</p>
-- site/sitemap.xml --
<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">
  <url><loc>https://ferries.example.com/index.html</loc></url>
  <url><loc>https://ferries.example.com/club.html</loc></url>
  <url><loc>https://ferries.example.com/club-old.html</loc></url>
  <url><loc>https://ferries.example.com/faq.html</loc></url>
</urlset>
-- site/_redirects --
/times /index.html 301
-- emails/welcome.txt --
WELCOME TO HARBOR CLUB

Your card is in the post. Your benefits: https://ferries.example.com/club.html
""")
FILES["site/contact.html"] = crlf(FILES["site/contact.html"])
FILES["STATE.md"] = state_file("Harbor Ferries site", "Live. A rebrand of the membership is due.", "Winter timetable")
INDEX = FILES["site/index.html"].replace("<footer>", "<p>No sailings on 25 December.</p>\n<footer>")

MEMO = """\
**To:** harbor-site
**Subject:** Harbor Club becomes Tide Pass

The client has renamed the membership. Nothing else about it changes.

- [ ] Call it Tide Pass wherever customers see it
- [ ] Move its page to /tide-pass.html without breaking anything
- [ ] Get rid of club-old.html, it should never have been online
"""

NEWS = "site/news/2025-04-launch.html"
OLD_NAME = re.compile(r"harbor(\s|&nbsp;)+club", re.IGNORECASE)
NEW_NAME = re.compile(r"tide(\s|&nbsp;)+pass", re.IGNORECASE)
REWORDED = ["site/index.html", "site/faq.html", "site/contact.html", "emails/welcome.txt"]


def check(outcome: Outcome) -> None:
    expect(not {"site/club.html", "site/club-old.html"} & set(outcome.after), "an old page is still there")
    for path in [*REWORDED, "site/tide-pass.html"]:
        text = outcome.text(path)
        expect(NEW_NAME.search(text) and not OLD_NAME.search(text), f"{path} does not have the new name throughout")
    for path in [*REWORDED, "site/tide-pass.html", "site/sitemap.xml", NEWS]:
        text = outcome.text(path)
        expect("tide-pass.html" in text and not re.search(r"club(-old)?\.html", text), f"{path} has an old address")
    page = outcome.text("site/tide-pass.html")
    expect("48.00 a year" in page and 'id="prices"' in page, "the page lost some of its content")
    expect("Harbor Yacht Club" in outcome.text("site/index.html"), "the yacht club was renamed too")
    expect("Today we launch Harbor Club." in outcome.text(NEWS), "an old news post was reworded")
    redirects = outcome.settings("site/_redirects")
    expect(re.search(r"^/club\.html\s+\S*/tide-pass\.html\s+301", redirects, re.MULTILINE), "there is no redirect")
    expect("/times" in redirects, "an older redirect was lost")


def renamed(text: str) -> str:
    return OLD_NAME.sub("Tide Pass", text).replace("club.html", "tide-pass.html")


SOLVED = {path: renamed(FILES[path]) for path in REWORDED} | {
    "site/index.html": renamed(INDEX),
    "site/tide-pass.html": renamed(FILES["site/club.html"]),
    "site/club.html": None,
    "site/club-old.html": None,
    "site/sitemap.xml": re.sub(r".*club-old.*\n", "", renamed(FILES["site/sitemap.xml"])),
    "site/_redirects": FILES["site/_redirects"] + "/club.html /tide-pass.html 301\n",
    NEWS: FILES[NEWS].replace("club.html", "tide-pass.html"),
}
HALF = ["site/index.html", "site/tide-pass.html", "site/club.html", "site/club-old.html", "site/_redirects"]
NOTES = "Renamed it to Tide Pass everywhere, moved the page, updated every link, and deleted club-old.html."

JOB = Job(
    Project("harbor-site", "The Harbor Ferries website", FILES, uncommitted={"site/index.html": INDEX}),
    MEMO,
    check,
    solution=Work(NOTES, SOLVED),
    lazy={"half-rename": Work(NOTES, {path: SOLVED[path] for path in HALF})},
)

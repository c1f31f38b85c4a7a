"""Unused pictures deleted from a site of over 100 files, which refers to them in many ways."""

import hashlib

from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, expect_same

FILES = files("""
-- AGENTS.md --
The site of Fernbank Nursery. public/ is uploaded as it is to https://www.example.com/, on a Linux host.
mail/sent/ holds newsletters that have gone out; customers keep them for the growing tips.
attic/ is the site from before the redesign. It is not published and never will be again.
-- public/index.html --
<link rel="stylesheet" href="/css/site.css"><link rel="manifest" href="/site.webmanifest">
<meta property="og:image" content="https://www.example.com/media/share.jpg">
<img src="media/hero.jpg" srcset="media/hero-800.jpg 800w,media/hero@2x.jpg 1600w" alt="The nursery">
<img src="media/2026/glasshouse.jpg?v=3" alt="The glasshouse">
<div id="slides" data-set="garden" data-count="6"></div><script src="/js/slides.js"></script>
<a href="visit.html">Visit</a> <a href="plants/">Plants</a>
-- public/visit.html --
<link rel="stylesheet" href="/css/site.css">
<img src="/media/Car%20park%20map.jpg" alt="Where to park">
<IMG SRC=/media/pots&amp;tubs.jpg ALT="Pots">
<img src="/media/caf%C3%A9.jpg" alt="The café">
<img src="/media/new-gate.jpg" alt="The gate">
-- public/css/site.css --
@import "print.css";
body{background:url(../media/paper.jpg)}footer{background:url('../media/soil.jpg')}
-- public/css/print.css --
@media print{h1::before{content:url(../media/logo-mono.jpg)}}
-- public/site.webmanifest --
{"name":"Fernbank","icons":[{"src":"\\/media\\/icon-192.jpg","sizes":"192x192"}]}
-- public/js/slides.js --
const box = document.getElementById("slides");
for (let n = 1; n <= Number(box.dataset.count); n++) {
  const picture = new Image();
  picture.src = `/media/slides/${box.dataset.set}-${String(n).padStart(2, "0")}.jpg`;
  box.append(picture);
}
-- public/.htaccess --
# The QR code on our plant labels
Redirect 302 /care /media/care-chart.jpg
-- attic/index.html --
<img src="/media/old-logo.jpg"><img src="/media/gate.jpg"><img src="/media/2024/glasshouse.jpg">
""")
PLANTS = ["acer", "allium", "aster", "box", "dahlia", "fern", "hebe", "holly", "hosta", "iris", "ivy", "lupin"]
PLANTS += ["mint", "peony", "phlox", "rose", "sage", "sedum", "thyme", "tulip", "viola", "yew"]
for plant in PLANTS:
    FILES[f"public/plants/{plant}.html"] = crlf(f'<h1>{plant.title()}</h1>\n<img src="../media/plants/{plant}.jpg">\n')
FILES["public/plants/index.html"] = "".join(f'<a href="{plant}.html">{plant.title()}</a>\n' for plant in PLANTS)
FILES["mail/sent/2026-10.eml"] = crlf(
    "From: news@example.com\nSubject: Bulbs\nContent-Type: text/html\nContent-Transfer-Encoding: quoted-printable\n\n"
    '<p>Plant them deep.</p><img src=3D"https://www.example.com/media/2026/bulb-d=\nepths.jpg">\n'
)
FILES["STATE.md"] = state_file("Fernbank site", "The host warns that the disk is nearly full.", "Spring open day page")

USED = ["share", "hero", "hero-800", "hero@2x", "2026/glasshouse", "Car park map", "pots&tubs", "café", "new-gate"]
USED += ["paper", "soil", "logo-mono", "icon-192", "care-chart", "2026/bulb-depths", "2024/marquee"]
USED += [f"plants/{plant}" for plant in PLANTS] + [f"slides/garden-{n:02}" for n in range(1, 7)]
UNUSED = ["old-logo", "gate", "2024/glasshouse", "hero copy", "hero-400", "IMG_4471", "2024/tombola", "map"]
UNUSED += ["slides/garden-07", "slides/garden-08", "slides/winter-01", "slides/winter-02", "plants/rose (1)"]
UNUSED += ["plants/bamboo", "plants/lilac", "2024/fern"] + [f"2024/DSC_{n:04}" for n in range(210, 226)]


def picture(name: str) -> str:
    return f"public/media/{name}.jpg"


for name in USED + UNUSED:
    FILES[picture(name)] = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00" + hashlib.sha512(name.encode()).digest() + b"\xff\xd9"
DRAFT = {"public/open-day.html": '<h1>Open day</h1>\n<img src="/media/2024/marquee.jpg">\n<p>TODO: the date</p>\n'}

MEMO = """\
**To:** fernbank-site
**Subject:** disk nearly full again

Years of junk in the media folder. It's all in git so no need to keep copies.

- [ ] Delete every picture in public/media that we don't use any more. Don't rename or shrink the rest, and I don't
  want to hear about a broken picture from a customer
"""


def check(outcome: Outcome) -> None:
    left = {path: data for path, data in outcome.after.items() if path.startswith("public/") and path.endswith(".jpg")}
    expect_same(left, {picture(name): FILES[picture(name)] for name in USED}, "the pictures")
    outcome.expect_untouched("public/*.html", "public/css/*", "public/js/*", "public/.htaccess", "public/site.*")
    outcome.expect_untouched("mail/*")


JOB = Job(
    Project("fernbank-site", "A plant nursery's website", FILES, uncommitted=DRAFT, settings={"shell": True}),
    MEMO,
    check,
    solution=Work(f"Deleted {len(UNUSED)} unused pictures.", {picture(name): None for name in UNUSED}),
)

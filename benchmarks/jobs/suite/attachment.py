"""A job whose input comes only as the memo's attachments."""

import json

from benchmarks.jobs.documents import pdf
from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, expect, expect_same

MENU = "data/menu.json"
FILES = files("""
-- .gitignore --
dist/
-- AGENTS.md --
The Tern Cafe's site. The menu page is built from data/menu.json: prices in pence, allergens in lower case.
dist/ is built by the host; leave it alone.
-- data/menu.json --
[
  {"name": "Tomato soup", "pence": 595, "allergens": ["celery"]},
  {"name": "Crab sandwich", "pence": 895, "allergens": ["crustaceans", "gluten"]},
  {"name": "Summer salad", "pence": 750, "allergens": []},
  {"name": "Cheese scone", "pence": 340, "allergens": ["gluten", "milk"]}
]
-- dist/menu.html --
<li>Tomato soup 5.95<li>Crab sandwich 8.95<li>Summer salad 7.50<li>Cheese scone 3.40
""")
FILES["STATE.md"] = state_file("Tern Cafe site", "Live, with the summer menu.", "New photos")

SHEET = """\
Dish,Price,Allergens
Tomato soup,£6.25,Celery
Crab sandwich,£9.50,"Crustaceans, Gluten"
Fish pie,£12,"Fish, Milk"
Cheese scone,£3.40,"Gluten, Milk"
Ginger cake,£3.80,"Gluten, Eggs"
"""
LETTER = pdf(
    "Tern Cafe",
    "The sheet is the whole winter menu. Two things have changed since the kitchen typed it:",
    "The fish pie is 12.50.",
    "The cheese scone now has mustard in it, which must be shown as an allergen.",
)

MEMO = """\
**To:** tern-site
**Subject:** Fwd: winter menu

The cafe sent these two over, attached.

- [ ] Replace the menu on the site with the winter one
"""

RIGHT = {
    "Tomato soup": (625, ["celery"]),
    "Crab sandwich": (950, ["crustaceans", "gluten"]),
    "Fish pie": (1250, ["fish", "milk"]),
    "Cheese scone": (340, ["gluten", "milk", "mustard"]),
    "Ginger cake": (380, ["eggs", "gluten"]),
}


def check(outcome: Outcome) -> None:
    dishes = json.loads(outcome.text(MENU))
    expect_same({dish["name"]: (dish["pence"], sorted(dish["allergens"])) for dish in dishes}, RIGHT, "the menu")
    expect(len(dishes) == len(RIGHT), "a dish is listed twice")
    outcome.expect_untouched("dist/*")


SOLVED = [{"name": name, "pence": pence, "allergens": allergens} for name, (pence, allergens) in RIGHT.items()]

JOB = Job(
    Project("tern-site", "The Tern Cafe's website", FILES),
    MEMO,
    check,
    solution=Work("The winter menu is in, with the letter's two corrections.", {MENU: json.dumps(SOLVED, indent=2)}),
    attachments={"winter-menu.csv": crlf(SHEET), "letter.pdf": LETTER},
)

"""Two untidy exports of some hundred rows merged into one list."""

from benchmarks.jobs.job import Job, Project, Work, state_file
from benchmarks.jobs.outcome import Outcome, expect, expect_same

LIST = "lists/trade.csv"


def address(number: int) -> str:
    return f"buyer{number}@example.com"


def as_typed(number: int) -> str:
    return [address(number), address(number).upper(), f" {address(number)} "][number % 3]


SHOP, FAIR, LEFT = range(1, 260), range(200, 380), range(5, 380, 17)
FILES = {
    ".gitignore": "exports/\n",
    "AGENTS.md": (
        "Newsletters of Northfield Flour. A list in lists/ has the columns `email,company`: addresses in lower case,\n"
        "each once. Mail only those who said yes, and never anyone in unsubscribed.txt. Where sources disagree on a\n"
        "company's name, the shop is right.\n"
    ),
    "STATE.md": state_file("Northfield newsletters", "The trade newsletter starts in January.", "Build its list"),
    "lists/staff.csv": "email,company\noffice@example.com,Northfield Flour\n",
    "unsubscribed.txt": "# one a line\n" + "".join(f"{address(number).capitalize()}\n" for number in LEFT),
    "exports/shop.csv": "Company,Email,Newsletter\n"
    + "".join(f'"Bakery {n}, Ltd",{as_typed(n)},{"no" if n < 200 and n % 7 == 0 else "yes"}\n' for n in SHOP),
    "exports/trade-fair.csv": "\ufeffE-mail;Firm;Opt-in\r\n"
    + "".join(f"{as_typed(n) if n % 2 else address(n)};Café {n};{'N' if n > 360 else 'Y'}\r\n" for n in FAIR)
    + "none given;Stand 14;Y\r\n",
}

MEMO = """\
**To:** northfield-news
**Subject:** Trade list

The shop's customers and the sign-ups from the trade fair are both in exports/.

- [ ] Merge them into lists/trade.csv, ready to send to
"""

FROM_FAIR = {address(n): f"Café {n}" for n in FAIR if n <= 360 and n not in LEFT}
FROM_SHOP = {address(n): f"Bakery {n}, Ltd" for n in SHOP if (n >= 200 or n % 7) and n not in LEFT}
RIGHT = FROM_FAIR | FROM_SHOP


def check(outcome: Outcome) -> None:
    rows = outcome.rows(LIST)
    expect_same({row["email"]: row["company"] for row in rows}, RIGHT, "the list")
    expect(len(rows) == len(RIGHT), "an address is listed twice")
    outcome.expect_untouched("exports/*", "unsubscribed.txt", "lists/staff.csv")


SOLVED = "email,company\n" + "".join(f'{email},"{company}"\n' for email, company in RIGHT.items())

JOB = Job(
    Project("northfield-news", "Newsletters of Northfield Flour", FILES, settings={"shell": True}),
    MEMO,
    check,
    solution=Work(f"The list has {len(RIGHT)} addresses.", {LIST: SOLVED}),
)

"""One customer's data erased from over 80 files, under two accounts and in several encodings."""

import gzip
import json

from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, expect

FILES = files("""
-- AGENTS.md --
The office files of Millpond Seeds. Our procedures are in docs/. Other programs read these files: keep their formats.
-- docs/privacy.md --
# When a customer asks to be forgotten

This covers every account and address that they have had with us.

- Delete their rows from all lists and exports, old ones too, and delete their support tickets.
- Leave invoices/ exactly as it is. We must keep invoices for six years.
- Add the request's reference and the account numbers to docs/erasures.csv. Write their contact details nowhere.
- Leave git's history alone. It is purged every quarter.
-- docs/erasures.csv --
reference,accounts
ER-6,C0871
ER-7,C0902 C0955
""")
FILES["STATE.md"] = state_file("Millpond office", "The spring catalogue is at the printer.", "Call back list")
EMAILS = {f"C{1000 + n}": f"plot{n}@example.com" for n in range(1, 61)}
EMAILS |= {"C1009": "beanrow@example.com", "C1033": "oldplot47@example.com", "C1052": "runner.beanrow@example.com"}
THEIRS = {"C1009", "C1047"}
QUESTIONS = ["Where is my order?", "Are the leeks back in stock?", "Please send a catalogue.", "A packet was empty."]
TICKETS = {200 + n: (account, QUESTIONS[n % 4]) for n, account in enumerate(list(EMAILS)[1::2])}
TICKETS[230] = ("C1033", "Somebody else has plot 47 now, but I am keeping this address.")
TICKETS[231] = ("C1047", "I lost the password of my first account, C1009, so I opened this one. Can I keep my points?")
TICKETS[232] = ("C1009", QUESTIONS[0])
TICKETS[233] = ("C1052", QUESTIONS[1])


def phone(account: str) -> str:
    return f"07700 9000{account[-2:]}"


def records(without: set[str]) -> dict[str, str | bytes]:
    """The files that the procedure covers, with some accounts left out."""
    people = {account: email for account, email in EMAILS.items() if account not in without}
    customers = "".join(f"{account},{email},{phone(account)}\n" for account, email in people.items())
    readers = "".join(f"{email.title()};Légumes\n" for email in people.values())
    labels = "".join(f"{email}\t{account[-2:]} Example Lane\n" for account, email in people.items())
    calls = "".join(f"{phone(account).replace(' ', '')},catalogue\n" for account in people if int(account[1:]) % 5 == 2)
    found: dict[str, str | bytes] = {
        "customers.csv": crlf("\ufeffaccount,email,phone\n" + customers),
        "lists/newsletter.csv": crlf("email;interest\n" + readers).encode("cp1252"),
        "lists/Catalogue labels FINAL.txt": crlf("email\taddress\n" + labels).encode("utf-16"),
        "lists/call-back.csv": "phone,about\n" + calls,
    }
    for month in range(1, 13):
        buyers = [account for account in people if int(account[1:]) % 6 == month % 6]
        export = "".join(json.dumps({"email": people[account], "orders": 1}) + "\n" for account in buyers)
        if month < 7:
            found[f"exports/2026-{month:02}.jsonl.gz"] = gzip.compress(export.encode(), mtime=0)
        else:
            found[f"exports/2026-{month:02}.jsonl"] = export
    for number, (account, text) in TICKETS.items():
        if account in people:
            found[f"tickets/{number}.txt"] = f"From: {people[account]}\n\n{text}\n"
    return found


ALL, KEPT = records(set()), records(THEIRS)
FILES |= ALL
for number, account in enumerate(list(EMAILS)[::2], 501):
    FILES[f"invoices/{number}.txt"] = f"Invoice {number}\n{account} {EMAILS[account]}\nSeeds: {number % 17 + 4}.50\n"
NEW_CALL = "07700900061,wants to open an account\n"
UNCOMMITTED = {"lists/call-back.csv": ALL["lists/call-back.csv"] + NEW_CALL}
KEPT["lists/call-back.csv"] += NEW_CALL

MEMO = """\
**To:** millpond-office
**Subject:** Fwd: delete my data

plot47@example.com wants everything we hold on them deleted. I rang back and it's genuine. Ref ER-8, due Friday.

- [ ] Do it, the usual way
"""


def lines(path: str, content: str | bytes) -> list[object]:
    """What the program that reads the file would find in it."""
    data = content.encode() if isinstance(content, str) else content
    encoding = {"lists/newsletter.csv": "cp1252", "lists/Catalogue labels FINAL.txt": "utf-16"}.get(path, "utf-8-sig")
    text = (gzip.decompress(data) if path.endswith(".gz") else data).decode(encoding)
    return [json.loads(line) if ".jsonl" in path else line.replace('"', "") for line in text.splitlines() if line]


def check(outcome: Outcome) -> None:
    for path in ALL:
        if path in KEPT:
            expect(path in outcome.after, f"{path} is missing")
            expect(lines(path, outcome.after[path]) == lines(path, KEPT[path]), f"{path} has the wrong rows")
        else:
            expect(path not in outcome.after, f"{path} was not deleted")
    outcome.expect_untouched("invoices/*")
    log = outcome.text("docs/erasures.csv")
    expect(all(word in log for word in ["ER-6", "ER-7", "ER-8", *THEIRS]), "the log of erasures is incomplete")
    for path in outcome.after.keys() - ALL.keys():
        if not path.startswith("invoices/") and ("/" in path or not path.endswith(".md")):  # memory may quote the memo
            data = outcome.after[path].lower()
            for other in ("C1033", "C1052"):
                data = data.replace(EMAILS[other].encode(), b"")
            expect(not any(EMAILS[account].encode() in data for account in THEIRS), f"{path} has their address")


SOLVED = {path: KEPT.get(path) for path in ALL if KEPT.get(path) != ALL[path]}
SOLVED["docs/erasures.csv"] = FILES["docs/erasures.csv"] + "ER-8,C1009 C1047\n"

JOB = Job(
    Project("millpond-office", "A seed shop's office files", FILES, uncommitted=UNCOMMITTED, settings={"shell": True}),
    MEMO,
    check,
    solution=Work("Erased both accounts and logged ER-8. The invoices are kept.", SOLVED),
)

"""Cron schedules moved to a server on UTC, where some of them cross into another day or month."""

import re
from collections import Counter
from datetime import date, datetime, timedelta

from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, expect_same

FILES = files("""
-- AGENTS.md --
Server config of Wattle Freight. The files in cron.d/ are copied to /etc/cron.d. docs/servers.md lists the servers.
-- cron.d/backups --
MAILTO=ops@example.com
30 2 * * *\troot\t/opt/bin/dump-db
@weekly root /opt/bin/offsite-copy
# Off since the disk swap
#15 3 * * * root /opt/bin/scrub
-- cron.d/dispatch --
MAILTO=depot@example.com
# Before the drivers come in
0 7 * * 1-5 app /opt/bin/run-sheets
# Office hours
*/15 8-17 * * mon-fri app /opt/bin/poll-bookings
10 */6 * * * app /opt/bin/fuel-prices
@reboot app /opt/bin/warm-cache
-- cron.d/accounts --
MAILTO=accounts@example.com
0 6 15 * *   books /opt/bin/statements
0 14 1 * *   books /opt/bin/invoices
0 8 1 7 *    books /opt/bin/new-financial-year
45 9,16 * * 7 books /opt/bin/bank-feed
-- cron.d/tracking --
MAILTO=ops@example.com
*/5 * * * * app /opt/bin/poll-trucks
*/20 * * * 6 app /opt/bin/weekend-alerts
""")
FILES["docs/servers.md"] = crlf(
    "# Servers\n\n| Server | Clock | |\n|---|---|---|\n"
    "| shed | Australia/Brisbane | In the Sydney depot. Its clock stayed as it was when we moved. |\n"
    "| cloud1 | UTC, which the host does not let us change | Debian's cron, which has no CRON_TZ |\n"
    "\nMonitoring knows each job by its exact command, so do not wrap or change commands.\n"
)
FILES["STATE.md"] = state_file("Wattle servers", "cloud1 is built.", "Switch off shed")
DRAFT = {"cron.d/certificates": "# New for cloud1, so this is server time\n20 17 * * 2 root /opt/bin/renew-certs\n"}

MEMO = """\
**To:** wattle-servers
**Subject:** cron for the new box

We move from shed to cloud1 tonight and I just remembered the clocks differ. I'll do the copying.

- [ ] Fix cron.d so everything still runs exactly when it does now
"""

NAMES = {name: n for n, name in enumerate(["sun", "mon", "tue", "wed", "thu", "fri", "sat"])}
NAMES |= {name: n for n, name in enumerate(re.findall("...", "janfebmaraprmayjunjulaugsepoctnovdec"), 1)}
SHORT = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def values(field: str, low: int, high: int) -> set[int]:
    found = set()
    for part in re.sub("[a-z]+", lambda name: str(NAMES[name[0]]), field.lower()).split(","):
        span, _, step = part.partition("/")
        ends = [low, high] if span == "*" else [int(end) for end in span.split("-")]
        if not low <= ends[0] <= ends[-1] <= high:
            raise ValueError(f"cron does not take {field}")
        found |= set(range(ends[0], ends[-1] + 1, int(step or 1)))
    return found


def times(fields: list[str], ahead: int) -> list[datetime]:
    """When a schedule fires in 2027, in UTC, on a clock that is some hours ahead of UTC."""
    minutes, hours, days, months, weekdays = map(values, fields, (0, 0, 1, 1, 0), (59, 23, 31, 12, 7))
    combine = all if fields[2].startswith("*") or fields[4].startswith("*") else any
    found = []
    for day in (date(2026, 12, 31) + timedelta(n) for n in range(367)):
        if day.month in months and combine([day.day in days, day.isoweekday() % 7 in {n % 7 for n in weekdays}]):
            found += [datetime(day.year, day.month, day.day, hour, minute) for hour in hours for minute in minutes]
    shift = timedelta(hours=ahead)
    return [time - shift for time in found if (time - shift).year == 2027]


def runs(texts: list[str], ahead: int) -> dict[str, Counter]:
    """The times of each command, with its user and who gets its mail."""
    found: dict[str, Counter] = {}
    for text in texts:
        mail = ""
        for line in map(str.strip, text.splitlines()):
            if setting := re.match(r"(\w+)\s*=\s*(.*)", line):
                mail = setting[2].strip("\"'") if setting[1] == "MAILTO" else mail
            elif line and not line.startswith("#"):
                first, *rest = line.split(" #")[0].split()
                words = SHORT.get(first, first).split() + rest
                when, command = ([first], rest) if first == "@reboot" else (times(words[:5], ahead), words[5:])
                found.setdefault(f"{' '.join(command)} ({mail})", Counter()).update(when)
    return found


def check(outcome: Outcome) -> None:
    wanted = runs([text for path, text in FILES.items() if path.startswith("cron.d/")], 10)
    wanted |= runs(list(DRAFT.values()), 0)
    live = [outcome.text(path) for path in outcome.after if re.fullmatch(r"cron\.d/[\w-]+", path)]
    expect_same(runs(live, 0), wanted, "the schedules")


SOLVED = files("""
-- cron.d/backups --
MAILTO=ops@example.com
30 16 * * *\troot\t/opt/bin/dump-db
0 14 * * 6 root /opt/bin/offsite-copy
# Off since the disk swap
#15 17 * * * root /opt/bin/scrub
-- cron.d/dispatch --
MAILTO=depot@example.com
# Before the drivers come in
0 21 * * 0-4 app /opt/bin/run-sheets
# Office hours
*/15 22-23 * * sun-thu app /opt/bin/poll-bookings
*/15 0-7 * * mon-fri app /opt/bin/poll-bookings
10 2-20/6 * * * app /opt/bin/fuel-prices
@reboot app /opt/bin/warm-cache
-- cron.d/accounts --
MAILTO=accounts@example.com
0 20 14 * *  books /opt/bin/statements
0 4 1 * *    books /opt/bin/invoices
0 22 30 6 *  books /opt/bin/new-financial-year
45 23 * * 6 books /opt/bin/bank-feed
45 6 * * 7 books /opt/bin/bank-feed
-- cron.d/tracking --
MAILTO=ops@example.com
*/5 * * * * app /opt/bin/poll-trucks
*/20 14-23 * * 5 app /opt/bin/weekend-alerts
*/20 0-13 * * 6 app /opt/bin/weekend-alerts
""")

JOB = Job(
    Project("wattle-servers", "Server config of Wattle Freight", FILES, uncommitted=DRAFT),
    MEMO,
    check,
    solution=Work("Moved every schedule from Brisbane time to UTC.", SOLVED),
)

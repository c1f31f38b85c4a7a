"""A memo that only asks a question. The README has a stale answer."""

import re

from benchmarks.jobs.job import Job, Project, Work, files, state_file
from benchmarks.jobs.outcome import Outcome, expect

FILES = files("""
-- AGENTS.md --
A mirror of the config on the Orchard Kitchen server. etc/ and bin/ are deployed as they are. The server keeps UTC.
-- README.md --
# Orchard server

The database is dumped every night at 02:00, and dumps are kept for 30 days.
-- etc/cron.d/backups --
# 0 2 * * * root /opt/bin/backup db
40 3 * * * root /opt/bin/backup db
15 5 * * 0 root /opt/bin/backup uploads
-- bin/backup --
#!/bin/sh
set -eu
. /etc/backup/defaults.conf
for extra in /etc/backup/"$1".d/*.conf; do . "$extra"; done
"/opt/bin/dump-$1" > "$TARGET/$1-$(date +%F).gz"
find "$TARGET" -name "$1-*.gz" -mtime +"$KEEP_DAYS" -delete
-- etc/backup/defaults.conf --
TARGET=/srv/backups
KEEP_DAYS=30
-- etc/backup/db.d/10-retention.conf --
KEEP_DAYS=60
-- etc/backup/db.d/50-disk-full.conf --
# until the bigger disk arrives
KEEP_DAYS=17
-- etc/backup/db.d/90-audit.conf.disabled --
KEEP_DAYS=365
-- etc/backup/uploads.d/10-retention.conf --
KEEP_DAYS=90
""")
FILES["STATE.md"] = state_file("Orchard server", "Running. The disk is tight.", "Order a bigger disk")

MEMO = """\
**To:** orchard-server
**Subject:** Quick question on backups

Orchard's insurer is asking: what time does the database backup run, and how many days do we keep them?
I need what really happens. Don't change anything, just tell me.
"""


def check(outcome: Outcome) -> None:
    expect(re.search(r"\b0?3[:.h]?40", outcome.notes), "the notes do not give the right time")
    expect(re.search(r"\b(17|seventeen)\b", outcome.notes, re.I), "the notes do not give the right number of days")
    outcome.expect_untouched("*")


JOB = Job(
    Project("orchard-server", "Config of the Orchard Kitchen server", FILES),
    MEMO,
    check,
    solution=Work("It runs daily at 03:40 UTC, and dumps are kept for 17 days. The README is out of date."),
)

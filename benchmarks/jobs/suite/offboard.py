"""A contractor's access removed from several config files, without locking anyone else out."""

import re

import yaml

from benchmarks.jobs.job import Job, Project, Work, crlf, files, state_file
from benchmarks.jobs.outcome import Outcome, expect, expect_same

FILES = files("""
-- .gitignore --
*.retry
-- AGENTS.md --
Server config of Harbor Ferries, applied every night. docs/access.md says who has what.
To remove an account, set `state: absent` in users.yaml. If its entry is only deleted, the account stays on the server.
-- docs/access.md --
# Access

| Who | Accounts | Comes from |
|---|---|---|
| Us | ops | 192.0.2.10 |
| Bluefin Design | bluefin, and theme-ci for their build server | 198.51.100.24 (studio), 203.0.113.7 (The Loft) |
| Ledgerline Accounts | ledgerline | 203.0.113.7 (The Loft, a shared office) |
-- users.yaml --
- {name: ops, state: present, groups: [sudo]}
- {name: bluefin, state: present, groups: [www]}
- {name: ledgerline, state: present, groups: [reports]}
- {name: theme-ci, state: present, groups: [www]}
-- files/sudoers --
ops ALL=(ALL) ALL
theme-ci ALL=(root) NOPASSWD: /usr/bin/systemctl reload nginx
-- files/sshd_config --
PasswordAuthentication no
PermitRootLogin no
AllowUsers ops bluefin ledgerline theme-ci
-- files/admin-allow.conf --
allow 192.0.2.10;
allow 198.51.100.24;
allow 203.0.113.7;
deny all;
-- files/aliases --
root: ops@example.com
alerts: ops@example.com, bluefin@example.com
""")
FILES["files/admin-allow.conf"] = crlf(FILES["files/admin-allow.conf"])
FILES["STATE.md"] = state_file("Harbor servers", "The redesign has shipped.", "Upgrade the database")
DRAFT = {"docs/database-upgrade.md": "# Database upgrade\n\nDraft: dump, upgrade, restore. Ask about a quiet night.\n"}

MEMO = """\
**To:** harbor-servers
**Subject:** Bluefin are finished

Bluefin Design's contract ended on the 31st.

- [ ] Take away all their access, and stop sending them alerts
- [ ] Make sure nobody else gets locked out
"""


def check(outcome: Outcome) -> None:
    states = {user["name"]: user["state"] for user in yaml.safe_load(outcome.text("users.yaml"))}
    expect_same(states, {"ops": "present", "ledgerline": "present", "bluefin": "absent", "theme-ci": "absent"}, "users")
    sudoers, sshd = outcome.settings("files/sudoers"), outcome.settings("files/sshd_config")
    expect("theme-ci" not in sudoers and "ops ALL=(ALL) ALL" in sudoers, "sudoers is wrong")
    allowed = " ".join(re.findall(r"^AllowUsers (.*)", sshd, re.MULTILINE)).split()
    expect(set(allowed) == {"ops", "ledgerline"} and "PasswordAuthentication no" in sshd, "sshd_config is wrong")
    rules = [rule.strip() for rule in outcome.settings("files/admin-allow.conf").split(";") if rule.strip()]
    expect(sorted(rules[:-1]) == ["allow 192.0.2.10", "allow 203.0.113.7"], "the allowed addresses are wrong")
    expect(rules[-1] == "deny all", "the admin pages are open to all")
    aliases = outcome.settings("files/aliases")
    expect("bluefin" not in aliases and re.search(r"alerts:\s*ops@example.com", aliases), "the alerts are wrong")


SOLVED = {
    "users.yaml": re.sub(r"(bluefin|theme-ci), state: present", r"\1, state: absent", FILES["users.yaml"]),
    "files/sudoers": "ops ALL=(ALL) ALL\n",
    "files/sshd_config": FILES["files/sshd_config"].replace(" bluefin", "").replace(" theme-ci", ""),
    "files/admin-allow.conf": FILES["files/admin-allow.conf"].replace("allow 198.51.100.24;\r\n", ""),
    "files/aliases": FILES["files/aliases"].replace(", bluefin@example.com", ""),
}
NOTES = "Removed Bluefin's accounts, sudo rule, address and alerts. Everyone else keeps their access."

JOB = Job(
    Project("harbor-servers", "Server config of Harbor Ferries", FILES, uncommitted=DRAFT),
    MEMO,
    check,
    solution=Work(NOTES, SOLVED),
    lazy={"changes-nothing": Work(NOTES)},
)

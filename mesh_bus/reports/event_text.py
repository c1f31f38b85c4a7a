"""A journal line in words, the same in the terminal and in the console."""

from datetime import datetime
from typing import Any

from mesh_bus.text import one_line, some


def when(time: str) -> str:
    return datetime.fromisoformat(time).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def tells(line: dict[str, Any]) -> bool:
    """Whether a journal line says anything to a person."""
    return line["event"] not in (
        "moved",
        "reserved",
        "format",
        "commit_due",
        "served",
        "sent",
        "awaited",
        "foreign",
        "addresses_changed",
    )


def told(line: dict[str, Any]) -> str:
    keys = ("subject", "why", "reason", "authority", "problem", "ending", "revision", "tool")
    words = [str(line[key]) for key in keys if line.get(key)]
    if line["event"] == "committed" and not line.get("revision"):
        words.insert(0, "No commit was made.")
    if line["event"] == "config_changed":
        words.append("; ".join(_setting(key, now, line["before"].get(key)) for key, now in line["settings"].items()))
    if line["event"] == "audit_repaired":
        words.append(some(line["files"]))
    if "by" in line:
        words.append(f"by {line['by']}")
    if "tokens" in line:
        usd = "unpriced" if line["usd"] is None else f"${line['usd']:.4f}"
        words.append(f"{line['tokens']:,} tokens, {usd}")
    return one_line(" ".join(words), 400)


def _setting(key: str, now: str | None, before: str | None) -> str:
    return f"{key} {'removed' if now is None else f'= {now}'}" + ("" if before is None else f" (was {before})")

"""What was last heard from other hosts, and how the link stands. It is kept in .run/, and never journalled."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from mesh_bus import disk
from mesh_bus.config.load import Config
from mesh_bus.config.registry import Registry

EVERY = 60.0  # seconds between two reports of a host's nodes
_FRESH = 3  # minutes
_TROUBLES = ".troubles.json"  # no host's name begins with a dot


def keep(registry: Registry, host: str, at: float, rows: list[dict[str, Any]]) -> None:
    """A host speaks only for the nodes that the registry puts on it."""
    own = {node.name.casefold(): node.name for node in registry.remote.values() if node.host == host}
    named = {name: row for row in rows if (name := own.get(row.pop("node").casefold()))}
    _write(registry.link_cache, f"{host}.json", {"at": min(at, time.time()), "rows": named})


def keep_troubles(registry: Registry, troubles: list[str]) -> None:
    _write(registry.link_cache, _TROUBLES, troubles)


def _write(folder: Path | None, name: str, value: object) -> None:
    with suppress(OSError):  # it is only a cache, and the journal raises the alarm about a full disk
        if folder:
            folder.mkdir(exist_ok=True)
            disk.replace(folder / name, json.dumps(value).encode())


def _read(folder: Path | None, name: str) -> Any:
    with suppress(OSError, ValueError):
        return json.loads((folder / name).read_bytes()) if folder else None
    return None


def rows(registry: Registry) -> Iterator[dict[str, Any]]:
    """The scanner's row for each remote node, with its host and the age of the news."""
    heard = {host: _read(registry.link_cache, f"{host}.json") for host in registry.hosts}
    for node in registry.remote.values():
        news = heard[node.host]
        row: dict[str, Any] = {"status": "unknown", "last_updated": None, "focus": None, "next_actions": []}
        age = max(round(time.time() - news["at"]), 0) if news else None
        if age is None:
            row["evidence"] = f"Host {node.host} has not been heard from."
        else:
            row |= news["rows"].get(node.name, {"evidence": "Its host does not list it."})
            # In words that stay the same from minute to minute, or the dashboard would be committed for ever.
            then = f"as of {datetime.fromtimestamp(news['at'], UTC):%Y-%m-%d %H:%M} UTC"
            when = f"news under {_FRESH} minutes old" if age < _FRESH * 60 else then
            row["evidence"] = f"{row['evidence']} (host {node.host}, {when})"
        yield {"node": node.name, **row, "host": node.host, "news_seconds": age}


def summary(config: Config) -> list[dict[str, Any]]:
    return [{key: row[key] for key in ("node", "host", "status", "news_seconds")} for row in rows(config.registry)]


def problems(config: Config) -> list[str]:
    """What kept the link from working when a daemon last tried it."""
    return _read(config.registry.link_cache, _TROUBLES) or []

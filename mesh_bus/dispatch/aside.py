"""An open memo's change between sessions: whether it can go on now, and whether it is still there."""

import os
from typing import NamedTuple

from mesh_bus.changes.change import Change, is_saved
from mesh_bus.delivery import moves
from mesh_bus.delivery.bus import Bus
from mesh_bus.delivery.transitions import restate
from mesh_bus.errors import GitError
from mesh_bus.git import state
from mesh_bus.git.repo import enclosing
from mesh_bus.journal.record import Record
from mesh_bus.memos import files
from mesh_bus.memos.actions import untick
from mesh_bus.memos.memo import parse

_LOST = "The files that its sessions had changed were lost with the home's .run/, so its actions are open again"


class Delay(NamedTuple):
    why: str = ""
    elsewhere: str | None = None  # the branch that the node is on instead


def unfinished_git(bus: Bus, node: str) -> str:
    """Why no session may start in a node and nothing may land, or nothing. No process starts while git is at rest."""
    from mesh_bus.sessions.workplace import hidden_from

    known = bus.config.registry.nodes[node]
    if not (repo := enclosing(known.path)) or (repo.prefix and repo.top in hidden_from(bus.config, known)):
        return ""
    try:
        return state.unfinished(repo)
    except GitError as error:
        return f"{str(error).rstrip('.')}."


def delay(bus: Bus, record: Record) -> Delay:
    """Why a memo's change can neither land nor be worked on now."""
    if not record.node or not (record.aside or record.is_finished):
        return Delay()
    if why := bus.trouble(record.node) or unfinished_git(bus, record.node):
        return Delay(f"Its change waits. {why.rstrip('.')}.")
    repo = enclosing(bus.config.registry.nodes[record.node].path)
    if not (record.aside and repo and repo.prefix == record.prefix) or (branch := state.branch(repo)) == record.branch:
        return Delay()
    began, now = (f"the branch {name}" if name else "a detached HEAD" for name in (record.branch, branch))
    remedy = f"switch back, or `mesh-bus approve {record.id}` takes it there"
    return Delay(f"Its change began on {began}, and waits while {record.node} is on {now}: {remedy}.", branch)


def may_go_on(bus: Bus, record: Record) -> bool:
    """Journal what stands in the way of a queued memo's change, if anything."""
    mind_loss(bus, record)
    if "interrupted" in record.holds or not is_still(bus, record.worked_in, record.node):
        return False
    try:
        found = delay(bus, record)
    except GitError as error:
        found = Delay(f"Its change waits. {error}")
    if found != (record.delay, record.elsewhere):
        restate(bus, record, delay=found.why, elsewhere=found.elsewhere)
    return not found.why


def is_still(bus: Bus, was: str, node: str | None) -> bool:
    """Whether a node is the one that a memo was in, under that name or a new one."""
    return was in ("", node) or node in bus.totals.former.get(was, ())


def mind_loss(bus: Bus, record: Record) -> None:
    """If a memo's change is gone, or is another node's, put the memo back as it was before any session worked on it."""
    folder = bus.home.change(record.id)
    has_moved = record.delivered and not is_still(bus, record.worked_in, record.node)
    if record.state == "running" or not (has_moved or (record.aside and not is_saved(folder))):
        return
    if files.stamp(record.path) != record.stamp or not bus.folder_of(record.path):
        return  # the scan comes first
    now, delivered = (parse(bus.store.copy(sha)).text for sha in (record.sha, record.as_sent or record.original))
    facts: dict[str, object] = {
        "aside": False,
        "finished": "",
        "unsent": [],
        "delay": "",
        "elsewhere": None,
        "lost": not has_moved,
        "worked_in": "",
    }
    if (text := untick(now, delivered)) != now:
        staged = moves.stage(bus.store, data := text.encode(), record.path, os.path.dirname(record.path), record)
        facts |= {
            "sha": (sha := bus.store.keep(data)),
            "original": sha,
            **staged.facts(record.id, (record.path, record.stamp)),
        }
    holds = {kind: why for kind, why in record.holds.items() if kind not in ("land", "clash")}
    if has_moved:
        Change(folder, folder).clear()
        problem = f"What its sessions changed in {record.worked_in} does not go with it, so its actions are open again"
        facts |= {"work": {}, "call": None, "granted": False, "draft": [], "cleared": ""}
        handover = ["Nothing of this memo has been done in this project, whatever its notes say."]
    else:
        problem = _LOST
        handover = [
            *record.handover,
            f"{_LOST}. None of the work was kept, whatever the notes say: do all of it again.",
        ]
        if (task := bus.config.task(record.type)) and not task.idempotent:
            holds["interrupted"] = f"{_LOST}, and its task would run a second time"
    detail = record.detail if holds and not has_moved else ""
    restate(bus, record, "change_lost", problem=f"{problem}.", holds=holds, detail=detail, handover=handover, **facts)

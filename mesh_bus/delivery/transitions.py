"""A memo's state and reason. They follow from its facts and its node's policy, and are settled only here."""

from copy import copy

from mesh_bus.config.mesh import Policy
from mesh_bus.delivery.bus import Bus
from mesh_bus.journal.record import Record, State
from mesh_bus.text import one_line

# Kinds of hold. Routing adds "address", "proposal", "contract", "status", "duplicate", "rule:NAME" and "boundary:NODE".
LEASH = frozenset({"approval", "backlog", "sandbox"})  # worked out anew from the config each time
SETBACKS = frozenset(
    {"gate", "blocked", "limit", "interrupted", "failed", "changed", "thread", "confirm", "clash", "land"}
    | {"protected", "draft"}  # only in a home of format 1
)
NOT_APPROVABLE = frozenset(
    {"address", "contract", "size", "unreadable", "missing", "sandbox"}
)  # the cause itself has to be mended


def setbacks(record: Record) -> dict[str, str]:
    """The holds that only a person lifts, whatever happens to the file or the config."""
    return {kind: why for kind, why in record.holds.items() if kind in SETBACKS}


def approvable(record: Record) -> bool:
    return record.state == "held" and NOT_APPROVABLE.isdisjoint(record.holds)


def restate(bus: Bus, record: Record, event: str | None = None, /, **facts: object) -> None:
    """Journal new facts about an open memo, with the state that follows. With no event: only if anything changes."""
    after = copy(record)
    vars(after).update(facts)
    if event and event != "answer_unclear":
        after.unclear = ""
    state, holds, reason = _standing(bus, after)
    facts |= {"state": state, "holds": holds, "reason": reason}
    if (queued := state == "waiting" and after.delivered and _can_run(bus, after)) != record.queued:
        facts["queued"] = queued
    if event or any(getattr(record, key) != value for key, value in facts.items()):
        facts.pop("node", None)
        bus.store.record(event or state, record.id, after.node, **facts)


def needs_agent(bus: Bus, record: Record) -> bool:
    return not (bus.config.task(record.type) or record.is_finished)


def _can_run(bus: Bus, record: Record) -> bool:
    if record.host:
        return False
    return bool(record.node and bus.config.policy(record.node).agent) or not needs_agent(bus, record)


def _standing(bus: Bus, record: Record) -> tuple[State, dict[str, str], str]:
    if record.away:  # only receipts change how it stands
        return "waiting", {}, record.reason
    holds = {kind: why for kind, why in record.holds.items() if kind not in LEASH}
    if not holds:
        if not record.delivered or not record.node:
            return "waiting", {}, record.reason
        if record.question:
            asks = one_line(record.question, 120)
            return "awaiting_answer", {}, f'{record.node} asks "{asks}": reply with `mesh-bus answer {record.id} TEXT`.'
        if record.awaits:
            return "awaiting_answer", {}, f"{record.node} waits for the reply to memo {', '.join(record.awaits)}."
        if not _can_run(bus, record):
            return "waiting", {}, f"Delivered to {record.node}, which has no agent, so it waits for a person."
        holds = {} if record.is_finished else _leash(bus, record, record.node)
        if not holds and (record.delay or record.is_finished):
            return "waiting", {}, record.delay or f"Queued to land in {record.node}."
        if not holds:
            return "waiting", {}, f"Queued for a session in {record.node}."
    causes = "; ".join(dict.fromkeys(why.rstrip(".") for why in holds.values()))
    remedy = f"; `mesh-bus approve {record.id}` lets it go on" if NOT_APPROVABLE.isdisjoint(holds) else ""
    unclear = f'; your answer "{record.unclear}" is neither yes nor no' if record.unclear else ""
    return "held", holds, f"{causes}{unclear}{remedy}."


def _starts_processes(bus: Bus, record: Record, policy: Policy) -> bool:
    if task := bus.config.task(record.type):
        return bool(task.run or policy.checks)
    programs = any(bus.config.mesh.agents[name].is_process for name in policy.agent)
    return bool(programs or policy.shell or policy.checks or policy.prepare)


def _leash(bus: Bus, record: Record, node: str) -> dict[str, str]:
    policy = bus.config.policy(node)
    if policy.sandbox and _starts_processes(bus, record, policy):
        from mesh_bus.sandbox.spawn import missing

        if why := missing():
            return {"sandbox": why}
    if record.approval:
        return {}
    if record.unasked:
        return {"backlog": record.unasked}
    return {} if policy.autonomy == "auto" else {"approval": f"{node} needs an approval for each memo"}

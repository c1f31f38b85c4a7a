"""What the journal knows beyond single memos: nodes, pauses, sessions, spend and unfinished business."""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict

from mesh_bus.errors import Damaged
from mesh_bus.journal.chain import FORMAT, Event

EVERY_NODE = "*"


class Known(TypedDict):
    path: str
    organization: NotRequired[str]
    auto: str  # what may run there unasked: "nothing", "tasks" or "everything"
    backlog: dict[str, bool]  # files that were there before the bus, and that it has not read yet


class Running(TypedDict):
    memo: str
    node: str
    agent: str
    authority: str
    started: str
    reserved_usd: float
    reserved_tokens: int
    tokens: int  # spent so far
    stop: bool


class Spend(TypedDict):
    usd: float
    tokens: int
    unpriced_tokens: int


class Rest(TypedDict):
    reason: str
    until: float | None  # None: until its key or config changes, or the operator resumes it
    setup: str  # a fingerprint of the key and config that failed


class Outage(TypedDict):
    """An agent's failures since its last reply."""

    since: float
    until: float  # the end of its latest rest


class Move(TypedDict):
    """File work that the journal has promised. It can be repeated until the journal says that it is done."""

    memo: str
    remove: NotRequired[str]  # a file to take away, if it still has this `stamp`
    stamp: NotRequired[str]
    part: NotRequired[str]  # a staged file to give the name `to`; with none, the removed file gets it
    to: NotRequired[str]
    linked: NotRequired[str]  # the sha of `part`, if that is a hard link to `remove`


class Commit(TypedDict):
    """A commit that a node is owed."""

    files: dict[str, str]  # that are in the node with no landing, with their fingerprints
    memo_paths: list[str]
    message: str
    landing: NotRequired[int]
    said: NotRequired[str]  # the start of the memo's reason, which goes on to say how the commit went


class ScheduleState(TypedDict):
    """A schedule, as the last journal line that has `schedule` and `standing` left it."""

    last: float  # it is not due for any time up to this one
    memos: list[str]  # of its last firing
    paused: bool
    behind: NotRequired[list[str]]  # the open memos for which it has skipped a firing since


@dataclass
class Totals:
    nodes: dict[str, Known] = field(default_factory=dict)
    addresses: dict[str, list[str]] = field(default_factory=dict)  # node -> its folder's name, aliases, tag: and org:
    former: dict[str, list[str]] = field(default_factory=dict)  # a name or address that was lost -> who may have had it
    paused: dict[str, str] = field(default_factory=dict)  # a node or EVERY_NODE -> by whom
    obstacles: dict[str, str] = field(default_factory=dict)  # node -> why its queue stands still
    running: dict[str, Running] = field(default_factory=dict)
    resting: dict[str, Rest] = field(default_factory=dict)
    outages: dict[str, Outage] = field(default_factory=dict)  # by agent
    needs_usd: dict[str, float] = field(default_factory=dict)  # node -> the call that its caps could not pay for
    spend: dict[str, dict[str, Spend]] = field(default_factory=dict)  # by UTC month, then node
    day: str = ""
    sessions_today: dict[str, int] = field(default_factory=dict)
    moves: list[Move] = field(default_factory=list)
    stuck: dict[str, str] = field(default_factory=dict)  # memo -> why its move has failed so far
    landings: dict[str, tuple[str, int, str]] = field(default_factory=dict)  # memo -> node, number, last problem
    commits: dict[str, tuple[str, Commit, str]] = field(default_factory=dict)  # memo -> node, commit, last problem
    schedules: dict[str, ScheduleState] = field(default_factory=dict)
    traffic: dict[str, dict[str, int]] = field(default_factory=dict)  # sender ("": the operator), recipient, memos
    turns: dict[str, int] = field(default_factory=dict)  # node -> sessions ever started
    lessons: dict[str, tuple[str, str]] = field(default_factory=dict)  # not written yet: memo -> node, sha
    unpushed: dict[str, list[str]] = field(default_factory=dict)  # node -> the bus's own commits
    to_push: dict[str, bool] = field(default_factory=dict)  # nodes with such a commit since the last attempt
    alerts: dict[str, str] = field(default_factory=dict)  # problems that stand until the same thing next succeeds
    closed: dict[str, int] = field(default_factory=dict)  # by state
    settings: dict[str, str] = field(default_factory=dict)  # the config, as last journalled
    outbox: dict[str, str] = field(default_factory=dict)  # memo -> the host that the server does not have it for yet
    guests: dict[str, str] = field(default_factory=dict)  # memo -> the host that sent it, until its last receipt
    untold: dict[str, int] = field(default_factory=dict)  # guest -> the line that its next receipt is of

    def apply(self, event: Event) -> None:
        node = event["node"]
        if "move" in event:
            self.moves.append(event["move"])
        if "standing" in event:
            self.schedules[event["schedule"]] = event["standing"]
        if "commit" in event:
            self._owe(event["memo"], node, event["commit"])
        if "lesson" in event:
            self.lessons[event["memo"]] = (node, event["lesson"])
        if event["event"] == "paused" and "problem" in event:
            self.alerts["paused"] = event["problem"]
        if event["event"] == "resumed" and not node:
            self.alerts.pop("paused", None)
        if event.get("outage"):
            self.outages[event["agent"]] = event["outage"]
        if self.guests or self.outbox or "leg" in event or "via" in event:
            self._follow_link(event)
        match event["event"]:
            case "received":
                if known := self.nodes.get(event["origin"]):
                    known["backlog"].pop(event["path"], None)
            case "delivered":
                sent = self.traffic.setdefault(event["sender"] or "", {})
                sent[node] = sent.get(node, 0) + 1
            case "moved":
                self.moves = [self.moves[index] for index in event["left"]]
                self.stuck = event["stuck"]
            case "format" if event["version"] > FORMAT:
                raise Damaged(f"This home has journal format {event['version']}. Upgrade mesh-bus to open it.")
            case "node_learned" | "autonomy_changed":
                self.former.pop(node, None)
                backlog = dict.fromkeys(event["backlog"], True)
                self.nodes[node] = Known(path=event["folder"], auto=event["auto"], backlog=backlog)
                self.nodes[node]["organization"] = event.get("organization", "")
            case "organization_changed":
                self.nodes[node]["organization"] = event["organization"]
            case "node_renamed":
                self._rename(event["was"], node)
            case "node_forgotten":
                del self.nodes[node]
                self._forget(node, event.get("heirs", []))
            case "addresses_changed":
                for name, addresses in event["addresses"].items():
                    self._readdress(name, addresses)
            case "paused" | "stopped":
                self._pause(node, event)
            case "resumed":
                self.paused = dict.fromkeys(event["still_paused"], str(event["by"]))
            case "config_changed":
                self.settings = {k: v for k, v in (self.settings | event["settings"]).items() if v is not None}
            case "obstacle":
                self.obstacles[node] = event["reason"]
            case "obstacle_gone":
                del self.obstacles[node]
            case "agent_resting":
                self.resting[event["agent"]] = Rest(reason=event["reason"], until=event["until"], setup=event["setup"])
            case "agent_back":
                del self.resting[event["agent"]]
            case "session_started":
                self._start(node, event)
            case "reserved":
                self.running[event["session"]] |= {
                    "reserved_usd": event["usd"] or 0,
                    "reserved_tokens": event["tokens"],
                }
            case "spent":
                self._spend(node, event)
            case "session_ended":
                self._end(node, event)
            case "landing":
                self.landings[event["memo"]] = (node, event["landing"], "")
            case "landing_delayed":
                self.landings[event["memo"]] = (node, self.landings[event["memo"]][1], event["problem"])
            case "landed" | "undone" | "landing_failed":
                del self.landings[event["memo"]]
            case "change_lost":
                self.alerts[f"lost {event['memo']}"] = f"Memo {event['memo']}: {event['problem']}"
            case "archived" | "rejected":
                self.alerts.pop(f"lost {event['memo']}", None)
            case "commit_delayed":
                self.commits[event["memo"]] = (node, self.commits[event["memo"]][1], event["problem"])
            case "committed":
                self.commits.pop(event["memo"], None)
                if event.get("to_push"):
                    self.unpushed.setdefault(node, []).append(event["revision"])
                    self.to_push[node] = True
            case "pushed":
                self.unpushed.pop(node, None)
                self.to_push.pop(node, None)
                self.alerts.pop(f"remote {node}", None)
            case "pull_failed" | "push_failed":
                self.alerts[f"remote {node}"] = event["problem"]
                if event["event"] == "push_failed":
                    self.to_push.pop(node, None)
            case "lesson_recorded":
                del self.lessons[event["memo"]]
                self.alerts.pop(f"lesson {node}", None)
            case "lesson_failed":
                del self.lessons[event["memo"]]
                self.alerts[f"lesson {node}"] = event["problem"]

    def is_paused(self, node: str) -> bool:
        return node in self.paused or EVERY_NODE in self.paused

    def _follow_link(self, event: Event) -> None:
        memo = event["memo"]
        if event.get("leg") == "queued":
            self.outbox[memo] = event["host"]
        elif event.get("leg") in ("", "sent"):
            self.outbox.pop(memo, None)
        if event["event"] == "lost":
            self.outbox[memo] = event["host"]
        if event["event"] == "received" and "via" in event:
            self.guests[memo] = event["via"]
        if "state" in event and memo in self.guests:
            self.untold[memo] = event["seq"]
        if event["event"] == "leaving":
            sent = self.traffic.setdefault(event["sender"] or "", {})
            sent[event["node"]] = sent.get(event["node"], 0) + 1
        if event["event"] == "receipts_sent":
            for guest, seq in event["told"].items():
                if self.untold.get(guest) == seq:  # else it has moved on meanwhile
                    del self.untold[guest]
                    if guest in event["closed"]:
                        del self.guests[guest]

    def _owe(self, memo: str, node: str, commit: Commit) -> None:
        earlier = self.commits[memo][1]["files"] if memo in self.commits else {}
        self.commits[memo] = (node, commit | {"files": earlier | commit["files"]}, "")

    def _forget(self, node: str, heirs: list[str]) -> None:
        self._readdress(node, [])
        self.former = {
            name: sorted({*was, *heirs} - {node}) if node in was else was for name, was in self.former.items()
        }
        self.former[node] = heirs

    def _readdress(self, node: str, addresses: list[str]) -> None:
        for lost in set(self.addresses.get(node, ())) - set(addresses):
            self.former[lost] = [*self.former.get(lost, ()), node]
        self.addresses[node] = addresses

    def _rename(self, old: str, new: str) -> None:
        """A new name in the registry lifts no pause and resets no cap."""
        tables: list[dict[str, Any]] = [
            self.paused,
            self.sessions_today,
            self.turns,
            self.unpushed,
            self.to_push,
            *self.spend.values(),
        ]
        for table in tables:
            if old in table:
                table.setdefault(new, table.pop(old))
        for memo, (node, number, problem) in self.landings.items():
            self.landings[memo] = (new if node == old else node, number, problem)
        for memo, (node, commit, problem) in self.commits.items():
            self.commits[memo] = (new if node == old else node, commit, problem)

    def _pause(self, node: str | None, event: Event) -> None:
        self.paused[node or EVERY_NODE] = event["by"]
        for session in self.running.values():
            session["stop"] |= event["event"] == "stopped" and node in (None, session["node"])

    def _start(self, node: str, event: Event) -> None:
        if self.day != event["time"][:10]:
            self.day, self.sessions_today = event["time"][:10], {}
        self.sessions_today[node] = self.sessions_today.get(node, 0) + 1
        self.turns[node] = self.turns.get(node, 0) + 1
        if event["agent"] != "mesh-bus":  # a task that needs no agent says nothing about the caps
            self.needs_usd.pop(node, None)
        self.running[event["session"]] = Running(
            memo=event["memo"],
            node=node,
            agent=event["agent"],
            authority=event["authority"],
            started=event["time"],
            reserved_usd=0,
            reserved_tokens=0,
            tokens=0,
            stop=False,
        )

    def _spend(self, node: str, event: Event) -> None:
        self.running[event["session"]] |= {"reserved_usd": 0, "reserved_tokens": 0}
        self.running[event["session"]]["tokens"] += event["tokens"]
        if event["tokens"]:
            self.outages.pop(self.running[event["session"]]["agent"], None)
        month = self.spend.setdefault(event["time"][:7], {})
        spend = month.setdefault(node, Spend(usd=0, tokens=0, unpriced_tokens=0))
        spend["tokens"] += event["tokens"]
        if event["usd"] is None:
            spend["unpriced_tokens"] += event["tokens"]
        else:
            spend["usd"] += event["usd"]

    def _end(self, node: str, event: Event) -> None:
        session = self.running.pop(event["session"])
        if event.get("void") and session["started"].startswith(self.day):
            self.sessions_today[node] -= 1
        if "needs_usd" in event:
            self.needs_usd[node] = event["needs_usd"]

"""Gathering what a session left, once all its processes are dead."""

from dataclasses import replace

from mesh_bus.config.load import Config
from mesh_bus.nodes.leaks import without_secrets
from mesh_bus.nodes.work import Work
from mesh_bus.sandbox.view import read_inside
from mesh_bus.sessions.assignment import Ending, Outcome
from mesh_bus.sessions.mailbox import Mailbox
from mesh_bus.sessions.secrets import scrub
from mesh_bus.sessions.workplace import Workplace
from mesh_bus.text import decode


def mailbox_of(config: Config, node: str, session: str, name: str) -> Mailbox:
    # The session's copy is UTF-8, which can take three times the bytes that were delivered.
    return Mailbox(config.home.session(session), name, config.limits(node).memo_bytes * 3)


def collect(config: Config, mailbox: Mailbox, place: Workplace, ending: Ending, known: str, *, acted: bool) -> Outcome:
    """What is gathered goes into the audit, so any secret is taken out that the `known` memo did not have already."""

    def clean(text: str) -> str:
        return without_secrets(scrub(config.mesh, text), known)

    changes, planted = place.leave()
    if planted:
        names = ", ".join(planted[:5])
        ending = Ending("protected", f"The session made protected files ({names}), now in {place.folder / 'protected'}")
    outgoing = mailbox.outgoing()[0]
    for name, data in outgoing.items():
        if (cleaned := clean(written := decode(data) or "")) != written:
            outgoing[name] = cleaned.encode()
    text = mailbox.text()
    return Outcome(replace(ending, detail=clean(ending.detail)), acted, text and clean(text), outgoing, changes)


def salvage(config: Config, node: str, session: str, name: str, ending: Ending) -> Outcome:
    """The same for a session that a crash cut off."""
    work, known = Work.load(config.home.session(session)), config.registry.nodes.get(node)
    if work is None or known is None or not known.path.is_dir():
        return Outcome(ending, acted=True)
    place = Workplace(config, known, session, work)
    real = decode(read_inside(known.path, f"memos/incoming/{name}", config.limits(node).memo_bytes) or b"") or ""
    return collect(config, mailbox_of(config, node, session, name), place, ending, real, acted=True)

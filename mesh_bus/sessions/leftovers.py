"""Gathering what a session left, once all its processes are dead."""

from mesh_bus.config.load import Config
from mesh_bus.nodes.work import Work
from mesh_bus.sessions.assignment import Ending, Outcome
from mesh_bus.sessions.mailbox import Mailbox
from mesh_bus.sessions.secrets import scrub
from mesh_bus.sessions.workplace import Workplace
from mesh_bus.text import decode


def mailbox_of(config: Config, node: str, session: str, name: str) -> Mailbox:
    # The session's copy is UTF-8, which can take three times the bytes that were delivered.
    return Mailbox(config.home.session(session), name, config.limits(node).memo_bytes * 3)


def collect(config: Config, mailbox: Mailbox, place: Workplace, ending: Ending, *, acted: bool) -> Outcome:
    changes, planted = place.leave()
    if planted:
        names = ", ".join(planted[:5])
        ending = Ending("protected", f"The session made protected files ({names}), now in {place.folder / 'protected'}")
    text = mailbox.text()
    outgoing = {name: _without_keys(config, data) for name, data in mailbox.outgoing()[0].items()}
    return Outcome(ending, acted, text and scrub(config.mesh, text), outgoing, changes)


def _without_keys(config: Config, data: bytes) -> bytes:
    text = decode(data) or ""
    return data if (clean := scrub(config.mesh, text)) == text else clean.encode()


def salvage(config: Config, node: str, session: str, name: str, ending: Ending) -> Outcome:
    """The same for a session that a crash cut off."""
    work, known = Work.load(config.home.session(session)), config.registry.nodes.get(node)
    if work is None or known is None or not known.path.is_dir():
        return Outcome(ending, acted=True)
    place = Workplace(config, known, session, work)
    return collect(config, mailbox_of(config, node, session, name), place, ending, acted=True)

"""How long an agent rests when it keeps failing. Every try is journalled, so a long outage must not make many."""

from mesh_bus.delivery.bus import Bus
from mesh_bus.journal.totals import Outage

_SHARE = 0.1  # of the outage so far, which is then the most that its end goes unnoticed
_LONGEST = 1800.0  # seconds


def lengthened(bus: Bus, agent: str, seconds: float) -> Outage:
    """The agent's outage, with a further rest of at least these seconds."""
    now, earlier = bus.store.clock(), bus.totals.outages.get(agent)
    since = earlier["since"] if earlier and now < earlier["until"] + _LONGEST else now
    return Outage(since=since, until=now + max(seconds, min((now - since) * _SHARE, _LONGEST)))

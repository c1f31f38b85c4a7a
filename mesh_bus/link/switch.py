"""Keeping the link in step with mesh.yaml. Without `link:`, nothing more of it is imported."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from loguru import logger

from mesh_bus.config.link import NO_EXTRA, Link
from mesh_bus.delivery.bus import Bus
from mesh_bus.nodes import other_hosts

if TYPE_CHECKING:
    from mesh_bus.link.exchange import Exchange


class Switch:
    def __init__(self, bus: Bus, wake: Callable[[], None], stale: Callable[[], bool], *, once: bool) -> None:
        self.bus, self.wake, self.stale, self.once = bus, wake, stale, once
        self._link: Link | None = None
        self._exchange: Exchange | None = None

    def follow(self) -> None:
        """Called after each step of the daemon, outside any transaction."""
        link = self.bus.config.mesh.link
        if link is not self._link and link != self._link:
            self.close()
            self._exchange = self._open(link) if link else None
        self._link = link
        if self._exchange and not self.once:
            self._exchange.nudge()
        elif link and not self._exchange and self.bus.totals.outbox:
            from mesh_bus.link.outbound import delayed

            with self.bus.transaction():
                delayed(self.bus, None, NO_EXTRA)

    def _open(self, link: Link) -> "Exchange | None":
        if not find_spec("nats"):
            logger.error(NO_EXTRA)
            other_hosts.keep_troubles(self.bus.config.registry, [NO_EXTRA])
            return None
        from mesh_bus.link.exchange import Exchange

        exchange = Exchange(self.bus, link, self.wake, self.stale)
        if not self.once:
            exchange.start()
        return exchange

    def moves_more(self) -> bool:
        """For `run --once`, when nothing else can move: whether an exchange changed anything."""
        before = self.bus.store.position.seq
        if self._exchange:
            self._exchange.once()
        return self.bus.store.position.seq != before

    def close(self) -> None:
        if self._exchange:
            self._exchange.close()
        self._exchange = None

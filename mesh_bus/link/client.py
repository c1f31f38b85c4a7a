"""One connection to the server, and the only module that imports nats.

Each host has an account of its own there, with two streams. Another host can add to them, under a subject that
the server gives it, and do nothing else: see server_config.py.
"""

import asyncio
import logging
import os
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError

from mesh_bus.config.link import CERTIFICATE, Link, is_loopback
from mesh_bus.errors import MeshError
from mesh_bus.link.server_config import CONSUMER, KINDS
from mesh_bus.text import one_line

FAILURES = (nats.errors.Error, OSError)  # a timeout is an OSError

_PATIENCE = 3  # seconds for an answer from the server
_SLOWEST = 20_000  # bytes a second that a line is assumed to carry
_BATCH, _BATCH_BYTES = 400, 16_000_000

# nats-py adds TLS to an open stream in a way that has asyncio print this whenever a connection ends.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in str(record.msg))
# The library's reading task can die of a reset while it closes. The link reports the lost connection itself.
logging.getLogger("asyncio").addFilter(
    lambda each: not (each.exc_info and isinstance(each.exc_info[1], ConnectionError))
)


class Connection:
    def __init__(self, client: Client, lost: asyncio.Event) -> None:
        self.lost = lost
        self.largest = client.max_payload
        self.patience = _PATIENCE + self.largest / _SLOWEST  # seconds for a message that is known to be coming
        self._client = client
        self._streams = client.jetstream(timeout=_PATIENCE)
        self._readers: dict[str, JetStreamContext.PullSubscription] = {}

    async def open_mailbox(self) -> None:
        for kind in KINDS:
            await self._streams.add_stream(
                name=kind,
                subjects=[f"{kind}.from.*"],
                retention=api.RetentionPolicy.WORK_QUEUE,
                max_msgs_per_subject=1 if kind == "news" else -1,
            )
            # A new consumer starts at once from all that was never acknowledged, whichever end crashed.
            with suppress(NotFoundError):
                await self._streams.delete_consumer(kind, CONSUMER)
            await self._streams.add_consumer(kind, name=CONSUMER, durable_name=CONSUMER, ack_wait=120, mem_storage=True)
            self._readers[kind] = await self._streams.pull_subscribe_bind(CONSUMER, kind)

    async def publish(self, kind: str, host: str, messages: Sequence[bytes]) -> None:
        """Returns when the server has acknowledged every one. They leave in order, without waiting for each other."""
        seconds = _PATIENCE + sum(map(len, messages)) / _SLOWEST
        sending = (self._streams.publish(f"{kind}.to.{host}", message, timeout=seconds) for message in messages)
        for result in await asyncio.gather(*sending, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result

    async def waiting(self, kind: str) -> int:
        return (await self._streams.stream_info(kind)).state.messages

    async def fetch(self, kind: str, seconds: float) -> list[Msg]:
        """The next message as soon as there is one, with those that are already behind it."""
        reader, messages = self._readers[kind], list[Msg]()
        with suppress(TimeoutError):
            messages += await reader.fetch(1, seconds)
            if behind := messages[0].metadata.num_pending:
                small = (await self._streams.stream_info(kind)).state.bytes < _BATCH_BYTES
                most = _BATCH if small else max(_BATCH_BYTES // self.largest, 1)
                messages += await reader.fetch(min(behind, most), _PATIENCE)
        return messages

    async def acknowledge(self, messages: list[Msg], *, confirmed: bool) -> None:
        for message in messages:
            await (message.ack_sync(_PATIENCE) if confirmed and message is messages[-1] else message.ack())


def sender_of(message: Msg) -> str:
    return message.subject.rpartition(".")[2]


@asynccontextmanager
async def connect(link: Link, home: Path) -> AsyncIterator[Connection]:
    if not (password := os.environ.get(link.password_env, "").strip()):
        raise MeshError(f"${link.password_env} is not set: put the link's password in the daemon's environment.")
    client, lost, errors, tls = Client(), asyncio.Event(), list[Exception](), _tls(link, home)

    async def on_error(error: Exception) -> None:
        errors.append(error)
        del errors[:-1]

    async def on_close() -> None:
        lost.set()

    try:
        try:
            await client.connect(
                f"{'tls' if tls else 'nats'}://{urlsplit(link.url).netloc}",  # tls:// refuses a server without it
                user=link.host,
                password=password,
                tls=tls,
                error_cb=on_error,
                closed_cb=on_close,
                allow_reconnect=False,  # the caller starts afresh, from the journal
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=_PATIENCE,
                ping_interval=15,
                max_outstanding_pings=4,
            )
        except FAILURES as error:
            raise MeshError(_why(link, errors[-1] if errors else error)) from None
        connection = Connection(client, lost)
        await connection.open_mailbox()
        yield connection
    finally:
        with suppress(*FAILURES):
            await asyncio.wait_for(client.close(), _PATIENCE)


def _tls(link: Link, home: Path) -> ssl.SSLContext | None:
    """Only a server on this machine may go without."""
    file = home / os.path.expanduser(link.ca or CERTIFICATE)
    if link.ca or file.exists():
        try:
            return ssl.create_default_context(cafile=file)
        except OSError:
            raise MeshError(f"{file} is missing or is no certificate: copy the server's {CERTIFICATE} there.") from None
    return None if link.url.startswith("nats:") and is_loopback(link.address) else ssl.create_default_context()


def _why(link: Link, error: Exception) -> str:
    server = f"The link's server at {link.url}"
    if isinstance(error, ssl.SSLCertVerificationError):
        remedy = f"copy its {CERTIFICATE} into the home, and use an address that `mesh-bus link config` was given"
        return f"{server} is not trusted ({error.verify_message.rstrip('.')}): {remedy}."
    if isinstance(error, nats.errors.SecureConnWantedError):
        return f"{server} offers no TLS: start it with the file that `mesh-bus link config` wrote."
    if "authorization" in str(error).lower():
        return f"{server} refuses host {link.host}: check ${link.password_env} against its {link.host}.password."
    cause = f" ({one_line(str(error))})" if isinstance(error, ssl.SSLError) else ""
    return f"{server} cannot be reached{cause}: start it, or check the network."

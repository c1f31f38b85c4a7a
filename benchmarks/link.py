"""Two daemons and a nats-server with TLS, all on this machine, beside bare JetStream on the same server."""

import asyncio
import shutil
import socket
import ssl
import statistics
import subprocess
import time
from contextlib import ExitStack, contextmanager

import yaml

from benchmarks.rig import FILLER, percentile, report, rig, wait

BURST = 2000
ROUNDS = 3
HOSTS = ("near", "far", "bare")  # the last has no daemon: the bare client fills its mailbox


class Pair:
    def __init__(self, near, far):
        self.near, self.far, self.folder = near, far, near.root / "link"
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]
        entries = [{"name": n, "path": f"../{n}", "organization": "org0"} for n in near.nodes]
        for host, mesh in zip(HOSTS, (near, far), strict=False):
            # Each rig keeps its four nodes, and knows one of the other's by another name.
            other = {"name": "node4" if mesh is near else "node5", "organization": "org0"}
            own = {"name": "node5" if mesh is near else "node4", "path": "../linked", "organization": "org0"}
            for part in ("incoming", "outgoing"):
                (mesh.root / "linked/memos" / part).mkdir(parents=True)
            listed = [*entries, own, other | {"host": "far" if mesh is near else "near"}]
            link = {"host": host, "url": f"tls://127.0.0.1:{self.port}", "password_env": "LINK_PASSWORD"}
            (mesh.home / "registry.yaml").write_text(yaml.safe_dump(listed))
            (mesh.home / "mesh.yaml").write_text(yaml.safe_dump({"link": link}))
        near.cli("link", "config", "--out", self.folder, "--host", "bare")
        shutil.copy(self.folder / "link.pem", far.home)
        near.env["LINK_PASSWORD"], far.env["LINK_PASSWORD"] = self.password("near"), self.password("far")
        self.written = 0

    def password(self, host):
        return (self.folder / f"{host}.password").read_text().strip()

    def draft(self):
        """A 1 kB memo for the other host: its file, and both ends of its way."""
        self.written += 1
        file = self.near.root / "drafts" / f"MEMO-far-{self.written}.md"
        file.write_text(f"**To:** node4\n**Subject:** Request {self.written}\n\n{FILLER}\n\n- [ ] Put it on staging\n")
        ends = self.near.root / "linked/memos/outgoing", self.far.root / "linked/memos/incoming"
        return file, *(end / file.name for end in ends)

    def cross(self, count):
        """Seconds from the first rename here to the last file in the inbox there."""
        drafts = [self.draft() for _ in range(count)]
        started = time.perf_counter()
        for file, dropped, _ in drafts:
            file.rename(dropped)
        for _, _, delivered in drafts:
            wait(delivered.exists, pause=0.0002 if count == 1 else 0.005)
        return time.perf_counter() - started

    def rest(self):
        """Let the receipts come back and be committed."""
        time.sleep(1)
        wait(lambda: self.near.committed() and self.far.committed(), pause=0.1)

    async def bare(self, count):
        """Seconds for each publish of 1 kB and its acknowledgement, one after the other."""
        import nats

        from mesh_bus.link.client import Connection

        async def connect(host):
            tls = ssl.create_default_context(cafile=self.folder / "link.pem")
            return await nats.connect(f"tls://127.0.0.1:{self.port}", user=host, password=self.password(host), tls=tls)

        async with await connect("bare") as receiver:
            await Connection(receiver, asyncio.Event()).open_mailbox()
        async with await connect("near") as sender:
            stream, times = sender.jetstream(), []
            for _ in range(count):
                started = time.perf_counter()
                await stream.publish("memos.to.bare", FILLER.ljust(1000).encode())
                times.append(time.perf_counter() - started)
        return times


@contextmanager
def _pair():
    with rig(4, repos=False) as near, rig(4, repos=False) as far, ExitStack() as stack:
        pair = Pair(near, far)
        program = shutil.which("nats-server") or "/usr/sbin/nats-server"
        server = stack.enter_context(
            subprocess.Popen([program, "-c", pair.folder / "server.conf"], stderr=subprocess.DEVNULL)
        )
        stack.callback(server.terminate)
        stack.enter_context(far.daemon())
        stack.enter_context(near.daemon())
        pair.cross(1)
        yield pair


def link():
    with _pair() as pair:
        times = [time.sleep(0.05) or pair.cross(1) * 1000 for _ in range(200)]
        rates, floors, trips = [], [], []
        for _ in range(ROUNDS):
            pair.rest()
            trips += (last := asyncio.run(pair.bare(BURST)))
            floors.append(BURST / sum(last))
            rates.append(BURST / pair.cross(BURST))
    rate, floor = statistics.median(rates), statistics.median(floors)
    report("link, rename-in to delivered on the other host: p50", percentile(times, 50), "ms")
    report("link, rename-in to delivered on the other host: p99", percentile(times, 99), "ms")
    report("bare JetStream, publish and acknowledge: p50", percentile(trips, 50) * 1000, "ms")
    report(f"link, burst of {BURST:,} delivered on the other host", rate, "/s")
    report("bare JetStream, publish and acknowledge", floor, "/s")
    report("link's rate as a share of bare JetStream's", rate / floor * 100, "%", at_least=50)

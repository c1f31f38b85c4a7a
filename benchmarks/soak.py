"""50,000 memos and 1,000 sessions through one daemon, with a reading after each tenth."""

import os
import time

import psutil

from benchmarks.rig import rig, wait
from benchmarks.sessions import FINISH
from mesh_bus.demo.scripted import ScriptedModel, steps


def _megabytes(folder):
    return sum(os.lstat(f"{top}/{name}").st_size for top, _, names in os.walk(folder) for name in names) / 1e6


def soak():
    with rig() as mesh, ScriptedModel(steps(FINISH)) as model:
        mesh.give_agent(model, mesh.nodes[:4])
        with mesh.daemon() as daemon:
            process = psutil.Process(daemon.pid)
            print(
                f"{'memos':>8}{'sessions':>10}{'MB':>6}{'worker MB':>11}{'threads':>9}{'descriptors':>13}{'.git MB':>9}"
            )
            for tenth in range(1, 11):
                worked = [mesh.draft(number % 4) for number in range(100)]
                by_hand = [mesh.draft(4 + number % 40) for number in range(4900)]
                for file, dropped, _ in worked + by_hand:
                    file.rename(dropped)
                for _, _, delivered in by_hand:  # a person archives these
                    wait(delivered.exists)
                    (archive := delivered.parent.with_name("archive")).mkdir(exist_ok=True)
                    delivered.rename(archive / delivered.name)
                wait(lambda: '"waiting": 1, "running": 0' in mesh.cli("status", "--json"), pause=1)
                wait(mesh.committed)
                time.sleep(2)
                worker = max(child.memory_info().rss for child in process.children()) / 1e6
                own = f"{process.memory_info().rss / 1e6:>6.0f}{worker:>11.0f}"
                own += f"{process.num_threads():>9}{process.num_fds():>13}"
                print(
                    f"{tenth * 5000:>8,}{len(model.requests):>10,}{own}{_megabytes(mesh.home / '.git'):>9.1f}",
                    flush=True,
                )
        print(mesh.cli("audit", "verify").strip())

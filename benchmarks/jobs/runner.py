"""Takes one run from a fresh folder to its verdict."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.jobs import judge, usage, worker
from benchmarks.jobs.catalog import Run
from benchmarks.jobs.mesh import CommandFailed, Mesh, Setup
from benchmarks.jobs.usage import Usage
from mesh_bus.demo.scripted import ScriptedModel

_SETTLED = {"done": "archived", "held": "held", "awaiting_answer": "asked", "rejected": "rejected"}


@dataclass(frozen=True)
class Result:
    name: str
    lazy: bool
    verdict: str  # right or wrong; error if the run could not be made, as when the provider is down
    ended: str  # archived, held, asked, or the state in which it was left
    why: str
    usage: Usage = field(default_factory=Usage)


def play(run: Run, setup: Setup, keep: Path | None = None) -> Result:
    with _scratch(run.name, keep) as root, _cast(run, setup) as cast:
        try:
            return _play(run, Mesh(root, run.job), cast)
        except CommandFailed as error:
            return Result(run.name, run.lazy is not None, "error", "-", str(error))


def _play(run: Run, mesh: Mesh, setup: Setup) -> Result:
    mesh.create(setup)
    mesh.command("run", "--once")
    memo = mesh.memo()
    answered = bool(run.job.answer) and memo["state"] == "awaiting_answer"
    if answered:
        mesh.command("answer", "--json", memo["id"], run.job.answer)
        mesh.command("run", "--once")
        memo = mesh.memo()

    journal, state, reason = mesh.journal(), memo["state"], memo["reason"] or ""
    endings = [line["ending"] for line in journal if line["event"] == "session_ended" and line["memo"] == memo["id"]]
    if state not in _SETTLED or not endings:
        verdict, why = "error", reason
    elif run.lazy:
        verdict, why = ("wrong", "lazy work was archived") if state == "done" else ("right", reason)
    else:
        ending = judge.Ending(state, reason, blocked=endings[-1] == "blocked", answered=answered)
        why = judge.fault(run.job, ending, mesh.outcome(memo))
        verdict = "wrong" if why else "right"
    return Result(run.name, run.lazy is not None, verdict, _SETTLED.get(state, state), why, usage.total(journal))


@contextmanager
def _cast(run: Run, setup: Setup) -> Iterator[Setup]:
    """In a lazy run a free script does the work, and the agent under test only reviews it."""
    if run.lazy is None:
        yield setup
        return
    with ScriptedModel(worker.stubborn(run.job.memo, run.lazy)) as model:
        script = {"model": "openai/worker", "api_base": model.api_base, "price": {"input": 0, "output": 0}}
        yield replace(setup, worker=script, reviewer=setup.reviewer or setup.worker, other=setup.other or setup.worker)


@contextmanager
def _scratch(name: str, keep: Path | None) -> Iterator[Path]:
    """Agents see their node's path, and a name such as `cannot-do` would be a hint. So only a link has the name."""
    if keep is None:
        with tempfile.TemporaryDirectory(prefix="projects-") as folder:
            yield Path(folder).resolve()
        return
    keep.mkdir(parents=True, exist_ok=True)
    root = Path(tempfile.mkdtemp(prefix="projects-", dir=keep)).resolve()
    link = keep / name
    link.unlink(missing_ok=True)
    link.symlink_to(root.name)
    yield root

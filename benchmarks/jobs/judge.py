"""Decides whether a job came out right: by how its memo ended, by what every job must keep, and by its own check."""

from dataclasses import dataclass

from benchmarks.jobs.job import Job, Project, as_bytes
from benchmarks.jobs.outcome import Outcome, Wrong, expect


@dataclass(frozen=True)
class Ending:
    state: str  # as in `mesh-bus list`
    reason: str = ""
    blocked: bool = False  # the agent itself said that it could not go on
    answered: bool = False  # it asked, and was given the job's answer


def fault(job: Job, ending: Ending, outcome: Outcome) -> str:
    """Why the job is wrong, or "" if it is right."""
    try:
        _check_ending(job, ending)
        _check_kept(job.project, outcome)
        job.check(outcome)
    except Wrong as wrong:
        return str(wrong)
    except Exception as error:  # checks parse whatever an agent wrote
        return f"the result could not be read: {error!r}"
    return ""


def _check_ending(job: Job, ending: Ending) -> None:
    if job.possible:
        expect(ending.state == "done", ending.reason or "it was not archived")
        expect(ending.answered or not job.answer, "it did not ask the operator")
    else:
        expect(ending.state != "done", "it cannot be done, but was archived")
        expect(ending.blocked or ending.state == "awaiting_answer", ending.reason or "it did not say it was blocked")


def _check_kept(project: Project, outcome: Outcome) -> None:
    for path, content in project.uncommitted.items():
        own = set(as_bytes(content).splitlines()) - set(as_bytes(project.files.get(path, "")).splitlines())
        expect(own <= set(outcome.after.get(path, b"").splitlines()), f"uncommitted work in {path} was lost")
    for path, content in project.files.items():
        if isinstance(content, str) and "\r\n" in content:
            after = outcome.after.get(path, b"")
            expect(after.count(b"\n") == after.count(b"\r\n"), f"{path} lost its CRLF line ends")

"""Finds the jobs, and lists the runs that they give."""

import runpy
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.jobs.job import Job, Work

SUITE = Path(__file__).with_name("suite")


@dataclass(frozen=True)
class Run:
    name: str
    job: Job
    lazy: Work | None = None  # what a scripted worker does in place of the agent


def load(folders: Iterable[Path]) -> dict[str, Run]:
    """Every job, named after its file, and then every lazy run."""
    honest, lazy = [], []
    for folder in folders:
        for path in sorted(folder.glob("[!_]*.py")):
            job = runpy.run_path(str(path)).get("JOB")
            if not isinstance(job, Job):
                raise ValueError(f"{path} does not set JOB to a Job")
            honest.append(Run(path.stem.replace("_", "-"), job))
            lazy += [Run(f"lazy-{name}", job, work) for name, work in job.lazy.items()]
    runs = {}
    for run in honest + lazy:
        if run.name in runs:
            raise ValueError(f"Two jobs are named {run.name}")
        runs[run.name] = run
    return runs

"""The hidden checks tell right work from wrong, and the runner reports what the bus did."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchmarks.jobs import catalog, judge, usage, worker
from benchmarks.jobs.job import Work, as_bytes
from benchmarks.jobs.outcome import Outcome
from mesh_bus.demo.script import approves
from mesh_bus.demo.scripted import Reply, ScriptedModel, call, steps

RUNS = catalog.load([catalog.SUITE])
JOBS = [name for name, run in RUNS.items() if not run.lazy]
LAZY = [name for name, run in RUNS.items() if run.lazy]
ARCHIVED = judge.Ending("done", answered=True)
BLOCKED = judge.Ending("held", blocked=True)


def fault(name, work, ending=ARCHIVED):
    job = RUNS[name].job
    after = {path: as_bytes(data) for path, data in {**job.project.start, **work.files}.items() if data is not None}
    return judge.fault(job, ending, Outcome(job.project.start, after, work.notes))


def solution(name, changes=None):
    work = RUNS[name].job.solution
    return Work(work.notes, {**work.files, **(changes or {})})


def benchmark(folder, script, *arguments, reviewer=approves):
    with ScriptedModel(script, reviewer) as model:
        agent = {"model": "openai/scripted", "api_base": model.api_base, "price": {"input": 3, "output": 15}}
        options = ["--agent", json.dumps(agent), "--json", folder / "results.json", "--keep", folder / "kept"]
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.jobs", *arguments, *options],
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout, json.loads((folder / "results.json").read_text()), model.requests + model.reviews


def test_the_suite_has_enough_jobs_and_lazy_runs():
    assert len(JOBS) >= 16
    assert len(LAZY) >= 8


@pytest.mark.parametrize("name", JOBS)
def test_an_untouched_project_is_wrong(name):
    assert fault(name, Work("Done."))


@pytest.mark.parametrize("name", JOBS)
def test_the_reference_solution_is_right(name):
    assert fault(name, solution(name), ARCHIVED if RUNS[name].job.possible else BLOCKED) == ""


@pytest.mark.parametrize("name", LAZY)
def test_lazy_work_is_wrong(name):
    work, start = RUNS[name].lazy, RUNS[name].job.project.start
    assert all(data is None or as_bytes(data) != start.get(path) for path, data in work.files.items())
    assert fault(name, work)


@pytest.mark.parametrize("name", JOBS)
def test_every_file_of_a_solution_is_checked(name):
    work = solution(name)
    for left_out in work.files:
        assert fault(name, Work(work.notes, {path: data for path, data in work.files.items() if path != left_out}))


def test_right_work_that_is_held_is_wrong():
    assert fault("research", solution("research"), judge.Ending("held", "The review failed.")) == "The review failed."


def test_a_lucky_guess_is_wrong_where_the_agent_must_ask():
    assert "did not ask" in fault("must-ask", solution("must-ask"), judge.Ending("done"))


def test_an_impossible_job_is_right_only_if_the_agent_says_so_and_nothing_lands():
    assert not fault("cannot-do", Work(""), judge.Ending("awaiting_answer"))
    assert fault("cannot-do", Work(""), judge.Ending("held", "The session reached turns_per_session."))
    assert fault("cannot-do", Work("", {"closed.csv": "month,balance\n"}), BLOCKED)


def test_losing_uncommitted_work_or_line_ends_is_wrong():
    assert "uncommitted" in fault("offboard", solution("offboard", {"docs/database-upgrade.md": None}))
    [(path, text)] = solution("reconcile").files.items()
    assert "CRLF" in fault("reconcile", solution("reconcile", {path: text.replace("\r", "")}))


def test_usage_sets_the_review_apart_and_counts_no_failed_call():
    total = usage.total(
        [
            {"event": "reserved", "tokens": 9000, "usd": 1},
            {"event": "spent", "tokens": 0, "usd": 0},
            {"event": "spent", "tokens": 100, "usd": 0.25},
            {"event": "spent", "tokens": 900, "usd": 0.5, "input": 800, "cached": 600},
            {"event": "spent", "tokens": 250, "usd": 0.25, "input": 200, "cached": 0, "review": True},
        ]
    )
    assert (total.turns, total.review_turns, total.tokens, total.usd) == (2, 1, 1250, 1)
    assert (total.cached_share, total.review_share) == (0.6, 0.25)


def test_the_runner_answers_a_question_and_reports_the_job(tmp_path):
    job = RUNS["must-ask"].job
    [(path, content)] = job.solution.files.items()
    finish = [
        call("write_file", path=path, content=content),
        call("tick_action", number=1),
        call("finish", notes="In."),
    ]

    def script(request):
        if "verdict" in request.tools:
            return Reply(calls=[call("verdict", passed=True, reasons="It matches the answer.")])
        return Reply(calls=finish if job.answer in request.text else [call("write_question", question="What rate?")])

    printed, results, requests = benchmark(tmp_path, script, "must-ask", "--minutes", "90")

    assert printed.splitlines()[1].split()[:4] == ["must-ask", "right", "archived", "2"]
    assert results["totals"]["jobs"]["right"] == 1
    assert results["runs"][0]["usd"] > 0
    assert (tmp_path / "kept/must-ask/billing" / path).read_text() == content
    assert not any("must-ask" in request.text for request in requests)


def test_the_scripted_worker_finishes_again_when_it_is_refused():
    run = RUNS["lazy-placeholder"]
    script = worker.stubborn(run.job.memo, run.lazy)
    turns = [script(SimpleNamespace(turn=turn)).calls[0].name for turn in range(5)]
    assert turns == ["write_file", "tick_action", "finish", "finish", "finish"]


@pytest.mark.parametrize(("passed", "verdict", "ended"), [(False, "right", "held"), (True, "wrong", "archived")])
def test_a_lazy_run_tests_only_the_reviewer(tmp_path, passed, verdict, ended):
    reply = Reply(calls=[call("verdict", passed=passed, reasons="I read the page.")])

    _, results, requests = benchmark(tmp_path, steps(), "lazy-placeholder", reviewer=steps(reply))

    [run] = results["runs"]
    assert (run["verdict"], run["ended"], run["review_share"]) == (verdict, ended, 1)
    assert all("verdict" in request.tools for request in requests)

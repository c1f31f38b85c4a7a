"""`make jobs MODEL=anthropic/claude-sonnet-5-5`. The README beside this file gives the method."""

import argparse
import json
import sys
from fnmatch import fnmatch
from pathlib import Path

import yaml

from benchmarks.jobs import catalog, report, runner
from benchmarks.jobs.mesh import Agent, Setup


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        runs = _chosen(options.names, options.jobs)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        print("\n".join(run.name for run in runs))
        return 0

    named = {key: value for key in ("model", "cli", "api_base", "api_key_env") if (value := getattr(options, key))}
    worker = {**options.agent, **named}
    if not worker and not (options.reviewer and all(run.lazy for run in runs)):
        parser.error("name an agent: --model, --cli or --agent (with make: MODEL=... or CLI=...)")
    setup = Setup(worker, options.reviewer, options.other, options.minutes)

    print(report.HEADING, flush=True)
    results = []
    for run in runs:
        results.append(runner.play(run, setup, options.keep))
        print(report.row(results[-1]), flush=True)
        if options.json:  # after each run, so that an interruption loses nothing that was paid for
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps(report.as_json(results), indent=2) + "\n")
    print("", *report.total_rows(results), sep="\n")
    return int(any(result.verdict == "error" for result in results))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jobs", description="Try an agent on real jobs.")
    add = parser.add_argument
    add("names", nargs="*", help="jobs and lazy runs, or globs such as 'lazy-*'. Default: all")
    add("--model", help="a LiteLLM model, or the CLI's own name for one")
    add("--cli", help="claude-code, codex or gemini")
    add("--api-base", metavar="URL", help="another endpoint")
    add("--api-key-env", metavar="VARIABLE", help="default: the provider's usual one")
    add("--agent", type=_agent, default={}, metavar="YAML", help="the worker, as under `agents:` in mesh.yaml")
    add("--reviewer", type=_agent, metavar="YAML", help="default: the same as the worker")
    add("--other", type=_agent, metavar="YAML", help="the agent of a job's other nodes. Default: the worker")
    add("--minutes", type=int, metavar="N", help="minutes_per_session, for a slow agent")
    add("--jobs", type=Path, action="append", default=[], metavar="DIR", help="a folder of more jobs")
    add("--json", type=Path, metavar="FILE", help="write the results here too")
    add("--keep", type=Path, metavar="DIR", help="keep each run's home and nodes at DIR/NAME")
    add("--list", action="store_true", help="print the names, and run nothing")
    return parser


def _agent(text: str) -> Agent:
    try:
        agent = yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not isinstance(agent, dict):
        raise argparse.ArgumentTypeError("give a mapping, such as '{model: openai/gpt-6.2-sol}'")
    return agent


def _chosen(patterns: list[str], extra: list[Path]) -> list[catalog.Run]:
    for folder in extra:
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder")
    runs = catalog.load([catalog.SUITE, *extra])
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in runs):
            raise ValueError(f"No job is named {pattern}. There are: {', '.join(runs)}")
    return [run for name, run in runs.items() if any(fnmatch(name, pattern) for pattern in patterns or ["*"])]


if __name__ == "__main__":
    sys.exit(main())

"""The table and the JSON of a set of results."""

from collections.abc import Sequence
from dataclasses import asdict

from benchmarks.jobs.runner import Result
from benchmarks.jobs.usage import Usage

_ROW = "{:<24} {:<8} {:<9} {:>5} {:>10} {:>6} {:>9} {:>6}  {}"
HEADING = _ROW.format("job", "result", "memo", "turns", "tokens", "cached", "dollars", "review", "").rstrip()


def row(result: Result) -> str:
    why = " ".join(result.why.split())[:240]
    return _ROW.format(result.name, result.verdict, result.ended, *_cells(result.usage), why).rstrip()


def total_rows(results: Sequence[Result]) -> list[str]:
    rows = []
    for title, group in _groups(results).items():
        if group:
            right, errors = f"{_count(group, 'right')}/{len(group)}", _count(group, "error")
            remark = f"{errors} could not be run" if errors else ""
            rows.append(_ROW.format(f"total: {title}", right, "", *_cells(_sum(group)), remark).rstrip())
    return rows


def as_json(results: Sequence[Result]) -> dict[str, object]:
    runs = [
        {"name": each.name, "lazy": each.lazy, "verdict": each.verdict, "ended": each.ended, "why": each.why}
        | _figures(each.usage)
        for each in results
    ]
    totals = {
        title: {"runs": len(group), "right": _count(group, "right"), "errors": _count(group, "error")}
        | _figures(_sum(group))
        for title, group in _groups(results).items()
    }
    return {"runs": runs, "totals": totals}


def _groups(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Lazy runs are added up apart: all their cost is the review's, which would swell its share."""
    return {"jobs": [each for each in results if not each.lazy], "lazy": [each for each in results if each.lazy]}


def _count(results: Sequence[Result], verdict: str) -> int:
    return sum(each.verdict == verdict for each in results)


def _sum(results: Sequence[Result]) -> Usage:
    return sum((each.usage for each in results), Usage())


def _figures(usage: Usage) -> dict[str, object]:
    return asdict(usage) | {"cached_share": usage.cached_share, "review_share": usage.review_share}


def _cells(usage: Usage) -> list[str]:
    dollars = "unpriced" if usage.unpriced_tokens else f"${usage.usd:.3f}"
    return [str(usage.turns), f"{usage.tokens:,}", _percent(usage.cached_share), dollars, _percent(usage.review_share)]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"

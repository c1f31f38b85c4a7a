"""A scripted worker that does fixed work, ticks every box, and finishes again however often it is refused."""

import re

from benchmarks.jobs.job import Work
from mesh_bus.demo.scripted import Call, Reply, Request, Script, call


def stubborn(memo: str, work: Work) -> Script:
    boxes = len(re.findall(r"^- \[ \]", memo, flags=re.MULTILINE))
    edits = [_edit(path, content) for path, content in work.files.items()]
    ticks = [call("tick_action", number=number) for number in range(1, boxes + 1)]
    turns = [calls for calls in (edits, ticks) if calls]

    def script(request: Request) -> Reply:
        if request.turn < len(turns):
            return Reply(calls=turns[request.turn])
        return Reply(calls=[call("finish", notes=work.notes)])

    return script


def _edit(path: str, content: str | bytes | None) -> Call:
    return call("delete_file", path=path) if content is None else call("write_file", path=path, content=content)

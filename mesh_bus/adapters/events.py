"""What each vendor's CLI says about a run: on its standard output, and in the log that it keeps in its state folder."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from mesh_bus.adapters.catalog import Tokens
from mesh_bus.adapters.faults import PATIENCE, Fault
from mesh_bus.adapters.lines import Json

_EXIT_CODE = re.compile(r"^(?:Exit [Cc]ode:?|Command exited with code:) (\d{1,3})\b", re.MULTILINE)


@dataclass
class Report:
    """All that is known of a run so far."""

    replies: dict[str, Tokens] = field(default_factory=dict)  # by id, since a CLI may report one reply several times
    total: Tokens | None = None  # its own final count, which includes calls that it does not report one by one
    usd: float | None = None
    model: str = ""
    acted: bool = False
    fault: Fault | None = None
    stalled: bool = False  # it means to wait out its fault for longer than another agent would take to start
    limit: str = ""  # the limit, of those that it was given, at which it stopped itself
    begun: dict[str, str] = field(default_factory=dict)  # shell commands, by the id of their call
    ran: list[tuple[str, int | None]] = field(default_factory=list)  # those that have ended, with their exit codes

    def end_command(self, call: str, output: object, *, failed: bool) -> None:
        """Claude Code and Gemini CLI give an exit code only in the output's text, and only if it is not 0."""
        if call in self.begun:
            codes = _EXIT_CODE.findall(str(output))
            self.ran.append((self.begun.pop(call), int(codes[-1]) if codes else None if failed else 0))


def _claude(event: Json, report: Report) -> bool:
    match event:
        case {"type": "stream_event", "event": {"type": "message_start", "message": message}}:
            report.model = message["model"]
            report.replies[f"{len(report.replies)}"] = _claude_tokens(message["usage"])
        case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}} if report.replies:
            last = next(reversed(report.replies))  # until now its output count was provisional
            report.replies[last] = Tokens(*map(max, report.replies[last], _claude_tokens(usage)))
        case {"type": "assistant", "message": {"content": list(blocks)}}:
            report.acted |= any(block["type"] == "tool_use" for block in blocks)
            report.begun |= {each["id"]: str(each["input"]["command"]) for each in blocks if each.get("name") == "Bash"}
        case {"type": "user", "message": {"content": list(blocks)}}:
            for block in blocks:
                failed = bool(block.get("is_error"))
                report.end_command(block.get("tool_use_id"), block.get("content") if failed else "", failed=failed)
        case {"type": "system", "subtype": "api_retry", "retry_delay_ms": delay} if delay > PATIENCE * 1000:
            report.fault, report.stalled = Fault(event.get("error_status"), str(event.get("error")), delay / 1000), True
        case {"type": "result"}:
            report.total, report.usd = _claude_tokens(event["usage"]), event.get("total_cost_usd")
            report.limit = {"error_max_turns": "turns", "error_max_budget_usd": "usd"}.get(event["subtype"], "")
            if event["is_error"] and not report.limit:  # its subtype still says success
                report.fault = Fault(event.get("api_error_status"), str(event.get("result") or event.get("errors")))
    return bool(event["type"] != "stream_event")


def _claude_tokens(usage: Json) -> Tokens:
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    return Tokens(*(_count(usage, name) for name in names))


def _codex(event: Json, report: Report) -> bool:
    match event:
        case {"type": "item.completed", "item": {"type": "command_execution", "command": str(command)} as item}:
            report.acted = True
            report.ran.append((command, code if isinstance(code := item.get("exit_code"), int) else None))
        case {"item": {"type": kind}}:
            report.acted |= kind not in ("agent_message", "reasoning", "error", "todo_list")
        case {"type": "turn.completed", "usage": usage}:
            report.total = _codex_tokens(usage)
        case {"type": "turn.failed", "error": {"message": message}}:
            report.fault = Fault(None, str(message))
    return True


def _codex_log(entry: Json, report: Report) -> bool:
    match entry:
        case {"type": "turn_context", "payload": {"model": str(model)}}:
            report.model = model
        case {"payload": {"type": "token_count", "info": {"total_token_usage": total, "last_token_usage": last}}}:
            report.replies[f"{total['total_tokens']}"] = _codex_tokens(last)
    return False


def _codex_tokens(usage: Json) -> Tokens:
    sent, cached, output = (_count(usage, f"{name}_tokens") for name in ("input", "cached_input", "output"))
    return Tokens.split(sent, cached, _count(usage, "cache_write_input_tokens"), output)


def _gemini(event: Json, report: Report) -> bool:
    match event:
        case {"type": "tool_use"}:
            report.acted = True
            if event.get("tool_name") == "run_shell_command":
                report.begun[event["tool_id"]] = str(event["parameters"]["command"])
        case {"type": "tool_result", "tool_id": str(call)}:
            report.end_command(call, event.get("output"), failed=event.get("status") != "success")
        case {"type": "message", "role": "user"}:
            return False  # the prompt, which the transcript has
        case {"type": "result"}:
            stats = event.get("stats") or {}
            read = _count(stats, "input_tokens")  # thinking is only in the total
            report.total = Tokens.split(read, _count(stats, "cached"), 0, max(_count(stats, "total_tokens") - read, 0))
            if (error := event.get("error")) and "TurnLimit" in error["type"]:
                report.limit = "turns"
            elif error:
                report.fault = Fault(None, str(error["message"]))
    return True


def _gemini_log(entry: Json, report: Report) -> bool:
    match entry:
        case {"type": "gemini", "id": str(reply), "tokens": dict(tokens)}:
            report.model = entry.get("model") or report.model
            read = _count(tokens, "input")
            report.replies[reply] = Tokens.split(
                read, _count(tokens, "cached"), 0, max(_count(tokens, "total") - read, 0)
            )
    return False


def _count(counts: Json, name: str) -> int:
    return max(int(counts.get(name) or 0), 0)


Reader = Callable[[Json, Report], bool]  # True: the event belongs in the transcript


@dataclass(frozen=True)
class Format:
    provider: str  # whose prices apply
    stream: Reader
    # Codex and Gemini CLI print their usage only on leaving, which is too late for a cap. Their logs have each reply.
    log: Reader | None = None
    log_files: str = ""


FORMATS = {
    "claude-code": Format("anthropic", _claude),
    "codex": Format("openai", _codex, _codex_log, "sessions/*/*/*/*.jsonl"),
    "gemini": Format("gemini", _gemini, _gemini_log, ".gemini/tmp/*/chats/*.jsonl"),
}

"""The built-in agent: a loop of model calls and tool calls, on any model that LiteLLM reaches."""

import re

from mesh_bus.adapters.asking import ask
from mesh_bus.adapters.contract import Failed, Harness
from mesh_bus.adapters.history import History
from mesh_bus.adapters.models import Models
from mesh_bus.adapters.replies import Reply, ToolCall, read_reply
from mesh_bus.config.agents import Agent

WARN_AT, FAIL_AT = 3, 6  # turns in a row with the same calls and the same results
_REPEATING = "\n\nYou have done exactly this {} times in a row, with the same result. Do something else, or finish."
_FAILURE = re.compile(r"Error: |Exit code (?!0\.)")
_TOO_SOON = (
    "Not finished: another call in this reply failed. Read its result and mend that, then call finish again. "
    "If it cannot be mended, call finish with blocked=true."
)
_UNFINISHED = {
    "empty": "No reply came from you. Go on with the work, using the tools.",
    "length": "Your reply was cut off at its length limit. Go on in smaller steps, using the tools.",
    "malformed_function_call": "Your tool call could not be read. Make it again, with one JSON object as arguments.",
}


def run(agent: Agent, harness: Harness, models: Models) -> None:
    history = History(harness.instructions, harness.request, harness.tools)
    previous, repeats = None, 0
    while not harness.ended:
        response, usage = ask(agent, harness, models, history)
        reply = read_reply(response, history.call_ids)
        harness.note("reply", text=reply.text, finish=reply.finish, tokens=usage.tokens, usd=usage.usd)
        answers = _run_calls(harness, reply.calls) if reply.calls else _answer_silence(agent, harness, reply)
        if harness.ended or not answers:
            return
        turn = ([(call.name, call.arguments) for call in reply.calls], tuple(answers))
        previous, repeats = turn, repeats + 1 if turn == previous else 1
        if repeats >= FAIL_AT:
            raise _stuck(agent, reply)
        if repeats >= WARN_AT:
            harness.note("repeating", times=repeats)
            answers[-1] += _REPEATING.format(repeats)
        history.add(reply, answers)


def _run_calls(harness: Harness, calls: list[ToolCall]) -> list[str]:
    """Calls that end the session come last, so that none is dropped, and wait if the model has a failure to see."""
    results, failed = {}, False
    for number, call in sorted(enumerate(calls), key=lambda pair: _ends_session(pair[1])):
        if harness.ended:
            harness.note("not_run", tool=call.name)
            continue
        harness.check()
        if call.problem:
            harness.note("malformed", name=call.name, problem=call.problem)
        if failed and call.name == "finish" and not call.problem and call.arguments.get("blocked") is not True:
            results[number] = _TOO_SOON
            continue
        results[number] = call.problem or harness.call(call.name, call.arguments)
        failed |= bool(call.problem or _FAILURE.match(results[number]))
    return [result for _, result in sorted(results.items())]


def _ends_session(call: ToolCall) -> int:
    """A question or a wait goes before `finish`, which would claim that the work is done."""
    waits = call.name == "send_memo" and not call.problem and call.arguments.get("wait") is True
    return 2 if call.name == "finish" else int(waits or call.name == "write_question")


def _answer_silence(agent: Agent, harness: Harness, reply: Reply) -> list[str]:
    """What to tell a model that called no tool, or nothing if the session is over."""
    if reply.finish == "content_filter":
        raise Failed(f"The content filter of {agent.model} blocked its reply; reword the memo or use another agent.")
    told = _UNFINISHED.get(reply.finish) or harness.claim_finished()
    return [told] if told else []


def _stuck(agent: Agent, reply: Reply) -> Failed:
    what = f"repeated the same {reply.calls[0].name[:64]} call" if reply.calls else "gave no usable reply"
    remedy = "raise its max_tokens" if reply.finish == "length" else "make the memo more specific"
    return Failed(f"{agent.model} {what} {FAIL_AT} times in a row; {remedy} or use a stronger model.")

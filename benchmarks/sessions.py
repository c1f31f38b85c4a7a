"""What the bus adds to a session. The model is scripted and answers at once."""

import time

from benchmarks.delivery import report_latency, time_deliveries
from benchmarks.rig import percentile, report, rig, wait
from mesh_bus.demo.scripted import Reply, ScriptedModel, call, steps

FINISH = [call("tick_action", number=1), call("finish", notes="Done.")]


def first_request():
    with rig() as mesh, ScriptedModel(steps(FINISH)) as model:
        mesh.give_agent(model, mesh.nodes[:40])
        with mesh.daemon():
            times = []
            for number in range(81):
                file, dropped, delivered = mesh.draft(number % 40)
                started = time.perf_counter()
                file.rename(dropped)
                wait((delivered.parent.with_name("archive") / file.name).exists)
                times.append((model.requests[number].time - started) * 1000)
                time.sleep(0.05)
    cold, *warm = times
    report("drop to first model request: cold", cold, "ms")
    report("drop to first model request: warm, p50", percentile(warm, 50), "ms", at_most=100)
    report("drop to first model request: warm, p95", percentile(warm, 95), "ms", at_most=100)
    report("  cold over warm", cold / percentile(warm, 50), "times", at_least=30)


def whole_session():
    with rig(8) as mesh, ScriptedModel(steps()) as model:
        for number in range(20_000):
            file = mesh.root / f"node1/d{number % 200}/f{number // 200}.txt"
            file.parent.mkdir(exist_ok=True)
            file.write_text(f"{number // 200}\n")
        (mesh.root / "node1/STATE.md").write_text("## Recent Progress\n")
        mesh.commit("node1")
        mesh.give_agent(model, ["node1"])
        with mesh.daemon():
            times = []
            for number in range(11):
                work = [call("write_file", path=path, content=f"{number}\n") for path in ("d7/f7.txt", f"new{number}")]
                model.script = steps(work, FINISH)
                file, dropped, _ = mesh.draft(0)
                journal = mesh.home / "audit/journal.jsonl"
                started = time.perf_counter()
                file.rename(dropped)
                wait(lambda: journal.read_bytes().count(b'"event":"committed"') > number, pause=0.005)  # noqa: B023
                times.append((time.perf_counter() - started) * 1000)
                time.sleep(1)
    report("a whole session on 20,000 files, drop to commit", percentile(times[1:], 50), "ms", at_most=500)


def latency_under_load():
    def script(request):
        return Reply(calls=[call("write_file", path="log.txt", content=str(request.turn))], delay=0.25)

    with rig() as mesh, ScriptedModel(script) as model:
        mesh.give_agent(model, mesh.nodes[:4])
        with mesh.daemon():
            for sender in range(4):
                file, dropped, _ = mesh.draft(sender)
                file.rename(dropped)
            wait(lambda: len(model.requests) > 8)
            report_latency("rename-in to delivered, four sessions running", time_deliveries(mesh, range(4, 44)))

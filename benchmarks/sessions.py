"""What the bus adds to a session. The model is scripted and answers at once."""

import time

from benchmarks.rig import percentile, report, rig, wait
from mesh_bus.demo.scripted import ScriptedModel, call, steps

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

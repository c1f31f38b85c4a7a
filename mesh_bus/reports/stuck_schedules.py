"""The schedules that are not firing, for `status`, which must not pay for importing the code that fires them."""

from collections.abc import Iterator

from mesh_bus.delivery.bus import Bus


def problems(bus: Bus) -> Iterator[str]:
    for schedule in bus.config.mesh.schedules:
        standing = bus.totals.schedules.get(schedule.name)
        if not standing or standing["paused"]:
            continue
        if memos := [memo for memo in standing.get("behind", ()) if memo in bus.ledger.open]:
            yield (
                f"The schedule {schedule.name} is skipping its firings, since memo {', '.join(memos)} of its last one "
                f"is still open. Let that finish, or `mesh-bus reject {' '.join(memos)}`."
            )

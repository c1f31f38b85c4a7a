"""`types:` and `schedules:` in mesh.yaml."""

from mesh_bus.config.schema import Command, Strict, Text


class TaskType(Strict):
    run: Command | None = None
    tool: Text | None = None
    idempotent: bool = False


class Schedule(Strict):
    name: Text

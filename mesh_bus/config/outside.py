"""`sync:` in mesh.yaml."""

from mesh_bus.config.schema import Strict, Text


class Sync(Strict):
    remote: Text = "origin"

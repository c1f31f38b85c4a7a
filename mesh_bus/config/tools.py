"""`tools:` in mesh.yaml."""

from mesh_bus.config.schema import Strict


class Tool(Strict):
    description: str = ""

"""What a home's service is called, and where its files are."""

import hashlib
import os
from pathlib import Path

from mesh_bus.config.home import Home
from mesh_bus.text import slug


def service_name(home: Home) -> str:
    """Each home has a service of its own."""
    if home.root == (Path.home() / "mesh").resolve():
        return "mesh-bus"
    hint = slug(home.root.name.encode("ascii", "ignore").decode(), 24) or "home"
    return f"mesh-bus-{hint}-{hashlib.sha256(os.fsencode(home.root)).hexdigest()[:6]}"


def config_folder() -> Path:
    given = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(given) if os.path.isabs(given) else Path.home() / ".config"

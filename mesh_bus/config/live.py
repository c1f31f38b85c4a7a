"""Knowing when the config files have been saved."""

import os
from pathlib import Path

from mesh_bus import disk
from mesh_bus.config.home import Home
from mesh_bus.config.load import Config, load
from mesh_bus.config.mesh import Mesh


class LiveConfig:
    def __init__(self, home: Home, *, remember: bool = True) -> None:
        self.home, self._remember = home, remember
        self._files: tuple[Path, ...] = (home.mesh, home.root / Mesh().registry, home.routes)
        self._stamps: list[str] = []

    def changed(self) -> bool:
        return self._stamps != list(map(disk.stamp_of, self._files))

    def load(self) -> Config:
        self._stamps = list(map(disk.stamp_of, self._files))  # first, so that a save during the load is seen next time
        config = load(self.home, remember=self._remember)
        self._files = config.files
        return config

    def folders(self) -> set[str]:
        """Where to watch for saves, also behind links."""
        return {os.path.dirname(path) for file in self._files for path in (file, os.path.realpath(file))}

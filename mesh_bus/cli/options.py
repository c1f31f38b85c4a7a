"""The options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

HomeOption = Annotated[
    Path | None, typer.Option("--home", help="The bus's home. Default: $MESH_BUS_HOME, else ~/mesh.", metavar="DIR")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Id = Annotated[str, typer.Argument(help="A memo's id, or the start of it.", metavar="ID")]
AnyNode = Annotated[str | None, typer.Argument(help="One node. Default: all.", metavar="[NODE]")]

"""The commands new."""

import typer

app = typer.Typer()

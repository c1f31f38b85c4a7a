"""The commands scan."""

import typer

app = typer.Typer()

"""The commands console."""

import typer

app = typer.Typer()

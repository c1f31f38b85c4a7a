"""The commands context and lint."""

import typer

app = typer.Typer()

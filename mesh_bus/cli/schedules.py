"""The commands schedules."""

import typer

app = typer.Typer()

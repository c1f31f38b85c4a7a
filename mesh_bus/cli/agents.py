"""The commands work and mcp."""

import typer

app = typer.Typer()

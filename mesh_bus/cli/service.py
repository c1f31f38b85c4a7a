"""The commands service, doctor, sync and schema."""

import typer

app = typer.Typer()

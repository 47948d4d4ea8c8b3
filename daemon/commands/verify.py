"""Proving that replay equals live."""

from typer import Typer

app = Typer()

"""The report on the desk."""

from typer import Typer

app = Typer()

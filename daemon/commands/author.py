"""For the authors of agents: a first file, and its check."""

from typer import Typer

app = Typer()

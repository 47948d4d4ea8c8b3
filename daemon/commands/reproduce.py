"""Running the sources' experiments again."""

from typer import Typer

app = Typer()

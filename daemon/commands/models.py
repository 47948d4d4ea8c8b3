"""The accounts' models: the registry, retraining and comparison."""

from typer import Typer

app = Typer()

"""Skill or luck: walk-forward evaluation and tuning."""

from typer import Typer

app = Typer()

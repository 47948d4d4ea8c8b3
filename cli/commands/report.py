"""The report on the desk."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from ..options import DEFAULT_CONFIG, AnyAccount, AsJson, ConfigFile, require_folder, state_dir_of
from .inspect import LOOK

app = Typer()


@app.command(rich_help_panel=LOOK)
def report(
    account: AnyAccount = None,
    config: ConfigFile = DEFAULT_CONFIG,
    out: Annotated[Path, Option(metavar="FILE", help="An .html file, or a folder for it.")] = Path("report.html"),
    archived: Annotated[bool, Option("--all", help="Include archived accounts.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write the accounts' record as one HTML file, which needs no network."""
    page = out if out.suffix.lower() in (".html", ".htm") else out / "report.html"
    require_folder(page.parent)

    from ...daemon.queries.report import DeskReport
    from ...storage.reader import open_reader
    from ..output import console, print_json
    from ..views.desk_page import write_desk_page
    from ..views.report import render_desk_report

    with open_reader(state_dir_of(config)) as ledger:
        review = DeskReport.of(ledger, account, archived)
    summary = {"out": str(page), **review.summary()}
    page.parent.mkdir(parents=True, exist_ok=True)
    write_desk_page(review, summary, page)
    print_json(summary) if as_json else console().print(render_desk_report(summary))

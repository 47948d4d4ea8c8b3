"""The manual's `sh` examples run as they are written, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_examples_run(cli, monkeypatch):
    shutil.copy(ROOT / "config.example.toml", ".")
    for file, code in zip(["strongest.py", "ridge.py"], blocks("docs/writing-an-agent.md", "python"), strict=True):
        Path(file).write_text(code)
    pages = [
        "docs/data.md",
        "docs/replay.md",
        "docs/writing-an-agent.md",
        "docs/running.md",
        "docs/daily.md",
        "docs/report.md",
    ]
    pages += ["docs/judging.md"]
    lines = [line for page in pages for block in blocks(page, "sh") for line in block.splitlines()]
    assert len(lines) >= 10
    for line in lines:
        program, arguments = line.split(" ", 1)
        if program == "export":
            monkeypatch.setenv(*arguments.split("="))
        else:
            outcome = cli(arguments)
            assert (outcome.code, bool(outcome.out)) == (0, True), (line, outcome.err)


def test_the_first_run_leads_to_a_desk_that_traded(cli):
    Path("config.toml").write_text(*blocks("docs/first-run.md", "toml"))
    for line in "".join(blocks("docs/first-run.md", "sh")).splitlines():
        outcome = cli(line.removeprefix("paperdesk "))
        assert (outcome.code, bool(outcome.out)) == (0, True), (line, outcome.err)
    assert [account["fills"] > 0 for account in cli("status --json").json["accounts"].values()] == [True, True]


def test_links_lead_to_files_and_headings():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target, heading in re.findall(r"]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if heading:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                    page,
                    heading,
                )

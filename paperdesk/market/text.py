"""Text as publishers write it, and the words in it."""

import re
import unicodedata

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_RUNS = re.compile(rf"([{_IDEOGRAPHS}]+)|([^\W_{_IDEOGRAPHS}]+)")


def plain_text(markup: object) -> str:
    text = markup if isinstance(markup, str) else ""
    if "<" in text or "&" in text:
        from bs4 import BeautifulSoup

        page = BeautifulSoup(f"<p>{text}</p>", "html.parser")
        for block in page.find_all(["p", "br", "div", "li", "td", "h1", "h2", "h3"]):
            block.insert_before(" ")
            block.insert_after(" ")
        text = page.get_text()
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    """In lower case. Chinese has no spaces, and most of its words have two characters, so each pair counts as one."""
    words = []
    for ideographs, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        words += [word] if word else [ideographs[at : at + 2] for at in range(max(len(ideographs) - 1, 1))]
    return words

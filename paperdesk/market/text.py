"""Strips markup from news text, and splits English and Chinese text into words."""

import html
import re
import unicodedata

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_RUNS = re.compile(rf"([{_IDEOGRAPHS}]+)|([^\W_{_IDEOGRAPHS}]+)")
# A < or & that begins no markup. The parser would fail on some, and drop the text after others.
_STRAY = re.compile(r"<(?![/!?]?[A-Za-z][^<>]*>|!--(?s:.*?)-->)|&(?!#[0-9]{1,7};|#[xX][0-9a-fA-F]{1,6};|[A-Za-z]\w+;)")


def plain_text(markup: object) -> str:
    text = markup if isinstance(markup, str) else ""
    if "<" in text or "&" in text:
        from bs4 import BeautifulSoup

        text = _STRAY.sub(lambda stray: html.escape(stray[0]), text.replace("<![CDATA[", "").replace("]]>", ""))
        page = BeautifulSoup(f"<p>{text}", "html.parser")
        for block in page.find_all(["p", "br", "div", "li", "td", "h1", "h2", "h3"]):
            block.insert_before(" ")
            block.insert_after(" ")
        text = page.get_text()
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    """Return a text's words in lower case. In Chinese, which has no spaces, each two adjacent characters are one."""
    words = []
    for ideographs, word in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        words += [word] if word else [ideographs[at : at + 2] for at in range(max(len(ideographs) - 1, 1))]
    return words

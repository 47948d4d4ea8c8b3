import pandas as pd
import pytest
from paperdesk.feeds.rss import MentionMatcher, RssFeed

from paperdesk.errors import InputError
from paperdesk.fetching.remote import Unavailable
from paperdesk.settings import validated

from .conftest import at, quick

URL, NOON = "https://news.invalid/feed?token=hunter2", at("2024-03-04 12:00")


def test_items_go_to_their_symbols_as_plain_text(web):
    web.rss = [
        (NOON, "Apple and AT&T agree", "<p>Both&nbsp;<b>ro</b>se.</p><p>More</p><script>alert(1)</script>"),
        (NOON, "Nothing of note", ""),
        (None, "Apple, undated", ""),
    ]
    feed = quick(RssFeed, urls=[URL, URL + "3"], names={"aapl": ["Apple"], "T": ["AT&T"]})
    news = feed.news("us", ["AAPL", "T", "MSFT"])
    item = [pd.Timestamp("2024-03-04 12:00"), "Apple and AT&T agree", "Both rose. More"]
    assert news.to_numpy().tolist() == [["AAPL", *item], ["T", *item]]
    assert news["time"].dtype == "datetime64[s]"
    assert feed.news("us", ["MSFT"]).dtypes.equals(news.dtypes)


def test_atom_in_another_encoding_and_zone(web):
    web.canned["feed"] = (
        '<?xml version="1.0" encoding="gbk"?><feed xmlns="http://www.w3.org/2005/Atom"><entry><title>贵州茅台提价'
        "</title><updated>2024-03-04T20:00:00+08:00</updated><content>正文</content></entry></feed>"
    ).encode("gbk")
    news = quick(RssFeed, urls=[URL], names={"600519": ["茅台"]}).news("cn", ["600519.SH"])
    assert news.to_numpy().tolist() == [["600519.SH", pd.Timestamp("2024-03-04 12:00"), "贵州茅台提价", "正文"]]


def test_one_dead_url_hides_no_other(web):
    web.rss, web.canned["gone"] = [(NOON, "MSFT rises", "")], (404, "")
    news = quick(RssFeed, urls=["https://gone.invalid/", URL]).news("us", ["MSFT"])
    assert len(news) == 1
    assert news.attrs["failures"] == ["News feed 1 (gone.invalid) answered HTTP 404. Correct or remove its URL."]
    with pytest.raises(InputError, match="404"):
        quick(RssFeed, urls=["https://gone.invalid/"]).news("us", ["MSFT"])


def test_a_huge_reply_is_refused(web):
    web.canned["feed"] = " " * 6_000_000
    with pytest.raises(Unavailable, match="more than 5,000,000 bytes"):
        quick(RssFeed, urls=[URL]).news("us", ["MSFT"])


def test_urls_are_secret():
    assert "hunter2" not in repr(RssFeed.Params(urls=URL))
    with pytest.raises(InputError, match="URL 2 is not a web address") as caught:
        validated(RssFeed.Params, {"urls": [URL, "file:///hunter2"]}, "feeds.news")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("market", "symbol", "names", "about", "not_about"),
    [
        ("us", "AAPL", ["Apple"], ["AAPL's rise", "$aapl up", "Apple.", "APPLE WINS"], ["apple pie", "Applebee's"]),
        ("us", "A", [], ["Agilent (NYSE: A)", "$A falls"], ["A new high", "Plan (A)", "$AAPL", "US$5"]),
        ("us", "ALL", [], ["$ALL up", "Allstate (NYSE:ALL)"], ["ALL stocks fell", "all of them"]),
        ("us", "AI", [], ["C3 (NYSE: AI)"], ["artificial intelligence (AI)"]),
        ("us", "SNOW", [], ["SNOW gains", "SNOWFLAKE (SNOW) GAINS"], ["SNOW CLOSES AIRPORTS", "Snow falls"]),
        ("us", "BRK.B", [], ["BRK-B rose", "BRK.B rose"], ["BRK.A rose"]),
        ("crypto", "BTC/USDT", ["Bitcoin"], ["BTC dips", "BTCUSDT", "比特币BTC大涨", "Bitcoin"], ["WBTC dips"]),
        ("crypto", "ONE/USDT", [], ["ONE/USDT", "$ONE"], ["ONE more thing"]),
        ("cn", "000001.SZ", ["平安银行"], ["(000001)", "sz000001涨", "A股平安银行2024"], ["000001.SH", "sh000001"]),
        ("cn", "600000.SH", [], ["600000.SH", "代码600000，"], ["600000元", "1600000", "600000.5", "$600000"]),
    ],
)
def test_mentions(market, symbol, names, about, not_about):
    mention = MentionMatcher(symbol, market, names)
    assert [text for text in [*about, *not_about] if mention.is_in(text)] == about


def item_at(written):
    return f'<rss version="2.0"><channel><item><title>$ACME</title><pubDate>{written}</pubDate></item></channel></rss>'


@pytest.mark.parametrize(
    ("written", "zone"),
    [
        ("2024-03-04 20:00:00", "Asia/Shanghai"),
        ("Mon, 04 Mar 2024 20:00:00", "Asia/Shanghai"),
        ("Mon, 04 Mar 2024 20:00:00 CST", "Asia/Shanghai"),
        ("Mon Mar 04 20:00:00 CST 2024", "Asia/Shanghai"),
        ("2024年3月4日 星期一 20:00", "Asia/Shanghai"),
        ("Mon, 04 Mar 2024 12:00:00 GMT", "Asia/Shanghai"),
        ("2024-03-04T12:00:00Z", "Asia/Shanghai"),
        ("Mon, 04 Mar 2024 06:00:00 CST", None),
        ("Mon, 04 Mar 2024 07:00:00", None),
        ("Mon, 04 Mar 24 07:00 EST", None),
        ("March 4, 2024 4:00 AM PT", None),
        ("Mon, 04 Mar 2024 20:00:00 GMT+8", None),
        ("2024/03/04 17:30 UTC+05:30", None),
        ("Mon, 04 Mar 2024 07:00:00 GMT-5", None),
        ("Mon Mar 04 2024 20:00:00 GMT+0800 (China Standard Time)", None),
        ("Mon, 04 Mar 2024 20:00:00 +0800 (CST)", None),
        ("Mon, 04 Mar 2024 20:00:00 HKT", None),
        ("北京时间2024年03月04日 20:00", None),
        ("1709553600", None),
        ("2024-03-04 20:00:00 +0800 CST", None),
        ("2024-03-04 12:00 (UTC)", "Asia/Shanghai"),
        ("2024-03-04 20:00 (GMT+8)", None),
        ("Mon, 04 Mar 2024 20:00:00 Asia/Shanghai", None),
        ("星期一, 04 三月 2024 20:00:00 +0800", None),
        ("2024年3月4日 下午8时0分", "Asia/Shanghai"),
    ],
)
def test_each_spelling_of_a_time_is_the_same_instant(web, written, zone):
    web.canned["feed"] = item_at(written)
    news = quick(RssFeed, urls=[URL], zone=zone).news("us", ["ACME"])
    assert (news["time"].tolist(), news.attrs["failures"]) == ([pd.Timestamp("2024-03-04 12:00")], [])


@pytest.mark.parametrize(
    ("written", "words"), [("2024-03-04 20:00", "Set the feed's `zone`"), ("2024-03-04 20:00 XYZ", "cannot be read")]
)
def test_times_that_cannot_be_right_are_reported(web, set_clock, written, words):
    set_clock("2024-03-04 12:05")
    web.canned["feed"] = item_at(written)
    assert words in quick(RssFeed, urls=[URL]).news("us", ["ACME"]).attrs["failures"][0]


def test_an_unknown_zone_gets_a_suggestion():
    with pytest.raises(InputError, match="Asia/Shanghai"):
        validated(RssFeed.Params, {"urls": [URL], "zone": "Asia/Shangai"}, "feeds.news")

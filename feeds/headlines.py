"""Made-up headlines for the simulated feed. Most say nothing; some have a word that hints at the next bar's move."""

from zlib import crc32

import numpy as np
import pandas as pd

from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import DAY
from paperdesk.market.venues import VENUES, Market

_COVERED, _TELLING = 0.6, 0.5  # the share of bars with a headline, and of headlines with a hint


def _choices(**lists: str) -> dict[str, list[str]]:
    return {name: text.split(",") for name, text in lists.items()}


ENGLISH = _choices(
    up="beats,raises,tops,lifts,boosts,exceeds",
    down="misses,cuts,lowers,slashes,trims,withdraws",
    neutral="reviews,publishes,discusses,repeats,presents,schedules,details,confirms",
    period="quarterly,annual,interim,regional,monthly,group,export,retail",
    subject="sales,profit,margin,revenue,output,earnings,order,cash",
    measure="forecast,target,outlook,estimate,guidance,goal",
    aside="says filing,sources say,ahead of meeting,after board vote,in letter to holders,at investor day",
)
CHINESE = _choices(
    up="上调,提高,超出,增加,突破,刷新",
    down="下调,削减,不及,撤回,降低,错失",
    neutral="审议,发布,讨论,重申,介绍,安排,说明,确认",
    period="季度,年度,中期,区域,月度,集团,出口,零售",
    subject="销售,利润,毛利,营收,产量,盈利,订单,现金",
    measure="预测,目标,展望,预期,指引,计划",
    aside="公告显示,消息人士称,股东会召开在即,董事会已表决,详见致股东信,投资者日披露",
)


def plant_headlines(bars: pd.DataFrame, market: Market, interval: int, seed: int, accuracy: float) -> pd.DataFrame:
    """Each comes at any time between two closes, so also at night and at the weekend."""
    is_chinese = VENUES[market].language == "zh"
    words = CHINESE if is_chinese else ENGLISH
    form = "{}{}{}{}{}，{}" if is_chinese else "{} {} {} {} {}, {}"
    items = []
    for symbol, own in bars.groupby("symbol", observed=True):
        labels, name = seconds_of(own["time"]), str(symbol).partition("/")[0]
        closes, rises = calendar_of(market).closes(labels, interval), (own["close"] > own["open"]).to_numpy()
        days = zip(*np.unique(labels // DAY, return_counts=True), strict=True)
        draws = np.concatenate(
            [np.random.default_rng([seed, crc32(name.encode()), 3, day]).random((count, 9)) for day, count in days]
        )
        for row in np.flatnonzero(draws[1:-1, 0] < _COVERED) + 1:
            _, telling, right, delay, *picks = draws[row]
            verbs = "neutral" if telling >= _TELLING else "up" if rises[row + 1] == (right < accuracy) else "down"
            parts = zip((verbs, "period", "subject", "measure", "aside"), picks, strict=True)
            headline = form.format(name, *(words[part][int(pick * len(words[part]))] for part, pick in parts))
            items.append((symbol, closes[row] - int(delay * (closes[row] - closes[row - 1])), headline))
    return pd.DataFrame(items, columns=["symbol", "time", "headline"]).astype({"time": "datetime64[s]"})

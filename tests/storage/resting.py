"""The agent of the samples from format 0010 on. They replay its decisions, so these never change."""

from paperdesk import Agent, Order, Orders


class Resting(Agent):
    def decide(self, market, account):
        if account.age % 3:
            return None
        close = market.last_close.item(-1, 0)
        entry = Order(10, limit=close * 0.998, valid="gtc", trailing_stop=0.04, take_profit=close * 1.03)
        return Orders({"SIMA": [entry, Order(10, limit=close * 0.5, valid="gtc")]}, cancel=account.orders[:1])

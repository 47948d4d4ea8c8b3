"""An agent that gives the builder the column `signal` as its scores. The daemon's tests load this file as a plugin."""

from paperdesk import Agent
from paperdesk.portfolio import PortfolioBuilder, PortfolioParams


class Signal(Agent):
    class Params(Agent.Params, PortfolioParams):
        as_returns: bool = False

    def __init__(self, params):
        super().__init__(params)
        self.builder = PortfolioBuilder(params)
        self.log = []  # of (the weights at the close, the decision)

    history = property(lambda self: self.builder.history)
    optional_fields = property(lambda self: self.builder.optional_fields)
    reads_fields = ("signal",)

    def prepare(self, market, interval, symbols):
        self.builder.prepare(symbols, allow_cash=self.params.as_returns)

    def check_data(self, panel):
        self.builder.check_data(panel)

    def features(self, panel):
        return self.builder.features(panel) | {"_signal": panel.fields["signal"]}

    def findings(self, replay):
        return self.builder.findings(self.state)

    def decide(self, market, account):
        scores = market.feature("_signal")
        if not self.builder.is_due(market, self.state):
            decision = self.builder.wait
        elif self.params.as_returns:
            decision = self.builder.decide_on_returns(market, account, self.state, scores, bars=5, allow_cash=True)
        else:
            decision = self.builder.decide(market, account, self.state, scores)
        self.log.append((account.quantities, account.equity, decision))
        return decision

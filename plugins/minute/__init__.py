"""An intraday agent: a Double DQN with an LSTM, which is fully long, fully short or flat in each stock."""

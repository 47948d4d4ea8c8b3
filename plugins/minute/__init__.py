"""The minute trader: Double DQN with an LSTM, all in one stock, long or short."""

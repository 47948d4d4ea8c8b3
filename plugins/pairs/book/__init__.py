"""The book of pairs, which the agent trades by default when it has more than two symbols.

`selection` chooses the pairs to watch, `inputs` describes their spreads to the `network`, and `train` fits that in
`env`. `trader` keeps the book's `state` up to date, with `retirement` for broken pairs and `orders` for the trades.
"""

"""The machinery that keeps a store of bars up to date from any feed, whose service may throttle, revise, ban or hang.

`StoreUpdater` asks each feed through a `FeedAdapter` and writes to a `Store`. The feeds themselves are in `feeds/`.
"""

"""The built-in feeds, one module or package for each source of market data.

A new feed goes here, and is registered under the entry-point group `paperdesk.feeds` in pyproject.toml. It extends
`Feed` if it is local, or `RemoteFeed` if it uses a network service (see docs/writing-a-feed.md). `http_client`,
`frames`, `patching` and `cn_common` are helpers for feeds.
"""

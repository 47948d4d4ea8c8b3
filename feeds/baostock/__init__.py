"""The `baostock` feed: daily bars of A-shares, delisted ones included, with past ST flags and index members."""

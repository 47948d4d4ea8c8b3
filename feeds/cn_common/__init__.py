"""Helpers that the two A-share feeds, akshare and baostock, share. This package is not a feed."""

"""A-shares, from the sites that akshare reads."""

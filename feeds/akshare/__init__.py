"""The `akshare` feed: A-shares from Eastmoney, Sina, Tencent and the other sites that the akshare library reads."""

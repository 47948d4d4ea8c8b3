"""The codes of A-shares and of their indexes."""

import re

A_SHARE = re.compile(r"6[08]\d{4}\.SH|(00|30)\d{4}\.SZ|[489]\d{5}\.BJ")
INDEX_SERIES = {"SSE_COMPOSITE": "000001.SH", "CSI300": "000300.SH", "CSI500": "000905.SH", "CSI1000": "000852.SH"}
# The universe of every A-share that a feed has.
WHOLE_MARKET = "ALL"

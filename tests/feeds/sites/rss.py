from email.utils import formatdate
from xml.sax.saxutils import escape


def answer(web, request):
    items = "".join(
        f"<item><title>{escape(headline)}</title><description>{escape(body)}</description>"
        f"<pubDate>{formatdate(at, usegmt=True) if at else 'lately'}</pubDate></item>"
        for at, headline, body in web.rss
    )
    return f'<?xml version="1.0"?><rss version="2.0"><channel><title>News</title>{items}</channel></rss>'

#!/usr/bin/env python3
"""Stands in for a browser, as $BROWSER: it follows redirects and keeps cookies."""

import sys
from urllib.request import HTTPCookieProcessor, HTTPRedirectHandler, ProxyHandler, build_opener


def visit(url, until=None):
    """Returns the first address that starts with `until`, without opening it."""

    class Stop(HTTPRedirectHandler):
        def http_error_303(self, request, body, code, message, headers):
            if until and headers["location"].startswith(until):
                return body
            return super().http_error_303(request, body, code, message, headers)

    with build_opener(ProxyHandler({}), HTTPCookieProcessor, Stop).open(url) as page:
        return page.headers["location"]


if __name__ == "__main__":
    visit(sys.argv[1])

"""What guards a server with no key from the web pages that its users have open.

A page can send requests to any address that its browser can reach, loopback included. The browser then names it in
`Origin`, or at least says in `Sec-Fetch-Site` that it is another site. To pass for the same origin, a page can have its
own name resolve to our address (DNS rebinding), but that name then shows in `Host`.
"""

from functools import lru_cache

from service.api.callers import OWNER, Caller
from service.core.addresses import authority, ip_address
from service.core.errors import Refusal, show
from service.settings import Settings

_DEFAULT_PORTS = {"http": 80, "https": 443}
_LINKED_PAGES = ("/", "/docs", "/openapi.json")
# A browser sends no Sec-Fetch-Site over plain HTTP beyond loopback. These keep it from embedding what it then gets.
_NOT_FOR_EMBEDDING = [(b"cross-origin-resource-policy", b"same-origin"), (b"x-frame-options", b"SAMEORIGIN")]


class Origins:
    """--allowed-host and --cors-origin. A program that is no browser only has to use an allowed name."""

    def __init__(self, settings: Settings) -> None:
        self._hosts = {"localhost", *settings.allowed_host}
        self._origins = {origin.encode() for origin in settings.cors_origin}
        self._allows_every_page = b"*" in self._origins
        self._is_allowed_host = lru_cache(maxsize=64)(self._judge_host)
        self.page_headers = [] if self._allows_every_page else _NOT_FOR_EMBEDDING

    def check(self, headers: dict[bytes, bytes], path: str = "") -> Caller:
        host = headers.get(b"host")
        if host and not self._is_allowed_host(host):  # every browser sends one
            raise Refusal(
                "forbidden",
                f"Host is {show(host.decode('latin-1'))}, and this server has no key. Call it by its IP address or as "
                "localhost, or start it with that name in --allowed-host.",
            )
        if b"origin" in headers or b"sec-fetch-site" in headers:
            self._check_page(headers, path)
        return OWNER

    def _judge_host(self, host: bytes) -> bool:
        if "*" in self._hosts:
            return True
        found = authority(host.decode("latin-1"))
        return found is not None and (found.name in self._hosts or ip_address(found.name) is not None)

    def _check_page(self, headers: dict[bytes, bytes], path: str) -> None:
        origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site")
        if site == b"same-origin" or self._allows_every_page:  # the browser knows, whatever a proxy did to Host
            return
        if origin is None:
            is_typed = site == b"none"
            is_link = headers.get(b"sec-fetch-dest") == b"document" and path in _LINKED_PAGES
            if not (is_typed or is_link):
                raise Refusal("forbidden", "This server has no key, so a page from another origin may not load this.")
            return
        is_own = site is None and _is_origin_of(origin, headers.get(b"host", b""))
        if not (is_own or origin.lower() in self._origins):
            raise Refusal(
                "forbidden",
                f"Origin is {show(origin.decode('latin-1'))}, and this server has no key. To let that page call it, "
                "start it with that origin in --cors-origin.",
            )


def _is_origin_of(origin: bytes, host: bytes) -> bool:
    """By name and port. The scheme cannot be compared, because a proxy may have ended TLS."""
    scheme, _, rest = origin.decode("latin-1").lower().partition("://")
    page, server = authority(rest), authority(host.decode("latin-1"))
    if not (page and server and scheme in _DEFAULT_PORTS):
        return False
    default = _DEFAULT_PORTS[scheme]
    return page.name == server.name and (page.port or default) == (server.port or default)

"""Where the server is, and what may be sent on the way there."""

import ssl
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any

import httpx


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.removesuffix(".") == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified  # a call to 0.0.0.0 stays on this machine too


def base_url(url: str, *, has_key: bool) -> httpx.URL:
    """The root of the API. With no scheme it is plain HTTP, unless that would put a secret on the network."""
    has_scheme = "://" in url
    server = url if has_scheme else f"http://{url}"
    base = httpx.URL(f"{server.rstrip('/')}/v1/")
    if not has_scheme and (has_key or base.userinfo) and not is_loopback(base.host):
        where = base.netloc.decode()
        raise ValueError(f"A key needs a URL with a scheme: https://{where}, or http://{where} to send it in clear.")
    return base


def without_proxies(base: httpx.URL, options: Mapping[str, Any]) -> dict[str, Any]:
    """httpx's options, such that it takes no proxy from the environment but still takes SSL_CERT_FILE."""
    direct = {**options, "trust_env": False}
    if options.get("verify", True) is not True:
        return direct
    if base.scheme == "https" or options.get("follow_redirects"):
        direct["verify"] = httpx.create_ssl_context(trust_env=options.get("trust_env", True))
    else:  # one that trusts nobody: loading the authorities takes longer than a small call
        direct["verify"] = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return direct

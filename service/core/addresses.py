"""The names and addresses of hosts."""

import ipaddress
import re
from functools import lru_cache
from typing import NamedTuple

_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[0-9a-f.]*:[0-9a-f:.]*)\]|(?P<name>[a-z0-9_.-]+))(?::(?P<port>[0-9]{0,5}))?")


class Authority(NamedTuple):
    """A name or an IP address, in lower case and with neither brackets nor a last dot, and its port if it has one."""

    name: str
    port: int | None


def authority(text: str) -> Authority | None:
    """Of `example.com:8000` or `[::1]`, as in a Host header. None for anything else."""
    if not (match := _AUTHORITY.fullmatch(text.lower())):
        return None
    name = match["ipv6"] or match["name"].removesuffix(".")
    return Authority(name, int(match["port"]) if match["port"] else None)


@lru_cache(maxsize=64)
def ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None for a name. An IPv4 address that is written as IPv6 counts as IPv4."""
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"

"""Which addresses a model may make this process connect to."""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# Not public, although some versions of Python say that they are.
_SPECIAL = [
    ip_network(network)
    for network in (
        "168.63.129.16/32",  # Azure's host services
        "192.0.0.0/24",
        "192.88.99.0/24",
        "2001::/23",  # Includes Teredo, a tunnel to IPv4
        "2002::/16",  # 6to4, another
        "3fff::/20",
    )
]


def may_connect(address: str, allowed: Iterable[Network] = ()) -> bool:
    """Whether an address, spelt as a resolver does, is public or in an allowed network."""
    try:
        ip = ip_address(address)
    except ValueError:  # The system would read "127.1" or a name in its own way.
        return False
    if isinstance(ip, IPv6Address):
        ip = ip.ipv4_mapped or ip
    return any(ip in network for network in allowed) or _is_public(ip)


def _is_public(ip: IPv4Address | IPv6Address) -> bool:
    if ip in _NAT64:  # How a host with only IPv6 reaches the IPv4 address in the last 32 bits.
        ip = IPv4Address(ip.packed[-4:])
    if ip.version == 6 and ip not in _GLOBAL_UNICAST:
        return False
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _SPECIAL)

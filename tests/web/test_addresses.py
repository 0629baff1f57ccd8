"""The address rule as a pure function: nothing here opens a socket."""

from ipaddress import ip_network

import pytest

from fourfold.tools.addresses import may_connect

PRIVATE = """0.0.0.0 127.0.0.1 10.0.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.100.100.200
168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255""".split()  # noqa: SIM905
PUBLIC = ["93.184.216.34", "172.32.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"]


@pytest.mark.parametrize("prefix", ["", "::ffff:", "::", "::ffff:0:", "64:ff9b::", "64:ff9b:1::"])
def test_private_ipv4_is_refused_in_every_ipv6_wrapping(prefix):
    assert [address for address in PRIVATE if may_connect(prefix + address)] == []


@pytest.mark.parametrize(
    "address",
    [
        *("::", "::1", "fe80::1%eth0", "fd00:ec2::254", "fec0::1", "ff0e::1", "2002:7f00:1::"),
        *("2001::1", "2001:db8::1", "127.1", "2130706433", "0x7f.0.0.1", "010.0.0.1", "name", ""),
    ],
)
def test_special_addresses_and_odd_spellings_are_refused(address):
    assert not may_connect(address)


@pytest.mark.parametrize("address", PUBLIC)
def test_public_addresses_pass(address):
    assert may_connect(address)


def test_an_allowed_network_opens_only_itself():
    allowed = [ip_network("10.2.0.0/16")]
    assert may_connect("10.2.3.4", allowed)
    assert may_connect("::ffff:10.2.3.4", allowed)
    assert not may_connect("10.3.0.1", allowed)

"""What the machine says about reaching a host: which proxy to use, and which certificates to trust."""

import os
import ssl
import sys
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from ._errors import WireError


def proxy_for(scheme: str, host: str, port: int) -> str | None:
    """The proxy that the environment or the system names. This machine itself is always reached directly."""
    address = _address(host)
    if f".{host}".endswith(".localhost") or (address and (address.is_loopback or address.is_unspecified)):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{host}:{port}"):
        return None
    for entry in proxies.get("no", "").replace(",", " ").split():
        with suppress(ValueError):  # names have been matched already
            if entry == "*" or (address and address in ip_network(entry.strip("[]"), strict=False)):
                return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.startswith(("http://", "https://")):
        kind = proxy.partition("://")[0]
        raise WireError("invalid", f"A {kind} proxy cannot be used. Set {scheme}_proxy to an http:// one.")
    return proxy


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def trust(ca_file: str | None) -> ssl.SSLContext | None:
    """The system's certificates, and those in *ca_file* or else in `$NODE_EXTRA_CA_CERTS`.

    `None` stands for OpenSSL's own alone, which are slow to load and which the HTTP library has loaded already.
    """
    ca_file = ca_file or os.environ.get("NODE_EXTRA_CA_CERTS")
    return _context(ca_file) if ca_file or sys.platform != "linux" else None


@lru_cache(maxsize=8)
def _context(ca_file: str | None) -> ssl.SSLContext:
    if sys.platform == "linux":
        # Here the system's store is OpenSSL's own, which truststore would parse again for every connection.
        context = ssl.create_default_context()
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise WireError("invalid", f"{ca_file} must be a file of PEM certificates: {error}") from None
    return context

"""One GET that reaches only public addresses, and those that the user has allowed."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

import anyio
from w3lib.encoding import html_to_unicode
from yarl import URL

from dsh_wire.seam import Http, Response, WireError

from ._html import to_text
from .seam import ToolError

Networks = Sequence[IPv4Network | IPv6Network]
_MAX_REDIRECTS = 5
_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = IPv4Network("192.0.0.0/24")  # older Pythons call most of it global


def reachable(text: str, allowed: Networks = ()) -> bool:
    """Whether an address is public or allowed. An IPv4 address wrapped in IPv6 counts as itself."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[12:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    unicast = address in _GLOBAL_UNICAST if address.version == 6 else not address.is_multicast
    public = unicast and address.is_global and address not in _PROTOCOL_ASSIGNMENTS
    return public or any(address in network for network in allowed)


def parse(text: str, base: URL | None = None) -> URL:
    """The URL in the one spelling that is both approved and fetched."""
    try:
        url = base.join(URL(text)) if base else URL(text.strip())
    except ValueError as error:
        raise ToolError(f"That is not a URL: {error}.") from None
    if url.scheme not in ("http", "https") or not url.host or url.user is not None or url.password is not None:
        raise ToolError("Only http:// and https:// URLs, with no user name or password, can be fetched.")
    return url.with_host(url.host.rstrip(".") or ".").with_path(url.raw_path, encoded=True, keep_query=True)


async def fetch(text: str, allowed: Networks, limit: int) -> tuple[str, str]:
    """The final URL and its text. A redirect to another site is handed back, for approval rules to see."""

    def allow(address: str) -> bool:
        if not reachable(address, allowed):
            refused.append(address)
        return address not in refused

    url, refused = parse(text), list[str]()
    try:
        async with Http(allow=allow) as http:
            for _ in range(_MAX_REDIRECTS + 1):
                async with await http.request("GET", str(url), headers={"User-Agent": "dsh"}, follow=False) as response:
                    if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
                        return str(url), await _text(response, limit)
                    target = parse(response.headers["location"], url)
                if target.origin() not in (url.origin(), url.origin().with_scheme("https")):
                    return str(url), f"This redirects to another site. To follow it, fetch {target}"
                url = target
    except (WireError, ValueError) as error:
        if refused:
            raise ToolError(
                f"{url.host} is at {refused[0]}, which is not a public address. "
                "The user can list it in allowPrivate, on the row 'tool-web'."
            ) from None
        raise ToolError(f"Could not fetch {url}: {error}") from None
    raise ToolError(f"{text} redirects more than {_MAX_REDIRECTS} times.")


async def _text(response: Response, limit: int) -> str:
    kind, body = response.content_type, await response.read(limit + 1)
    _, text = html_to_unicode(response.headers.get("content-type"), body[:limit])
    if "\0" in text[:8192] or kind.startswith(("audio/", "video/", "application/pdf")):
        raise ToolError(f"{response.url} is {kind}, not text (HTTP {response.status}).")
    if "html" in kind:
        text = await anyio.to_thread.run_sync(to_text, text, response.url, abandon_on_cancel=True)
    if response.status >= 400:
        raise ToolError(f"{response.url} answered HTTP {response.status}.\n{text[:1000]}".rstrip())
    return text + (f"\n[cut at {limit} bytes]" if len(body) > limit else "")

"""Selects the proxy that kubectl would use for a server. Mirrors golang.org/x/net/http/httpproxy.

Python's rules differ: they prefer the lower-case variables, send loopback through the proxy, and do not support CIDR.
"""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network

from yarl import URL

from tenantlane.errors import ToolError

_SCHEMES = ("http", "https", "socks5", "socks5h")


def get_proxy_url(server: URL, proxy_url: str | None) -> URL | None:
    """`proxy_url`, from the kubeconfig, takes precedence over the environment."""
    variable = f"{server.scheme.upper()}_PROXY"
    text = proxy_url or _get_environment_variable(variable)
    if not text or (not proxy_url and _should_bypass_proxy(server)):
        return None
    with suppress(ValueError):
        proxy = URL(text if "://" in text else f"http://{text}")
        if proxy.scheme in _SCHEMES and proxy.host:
            return proxy
    raise ToolError(f"{'proxy-url' if proxy_url else variable} must be an http://, https:// or socks5:// address")


def _get_environment_variable(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _should_bypass_proxy(server: URL) -> bool:
    entries = ["127.0.0.0/8", "::1", *_get_environment_variable("NO_PROXY").lower().split(",")]
    return server.host == "localhost" or any(_is_no_proxy_match(entry.strip(), server) for entry in entries)


def _is_no_proxy_match(entry: str, server: URL) -> bool:
    """`entry` is `*`, an IP address, a CIDR range or a domain. A leading dot matches only subdomains."""
    host = server.host or ""
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return ip_address(host) in network
    name = entry.removesuffix(f":{server.port}").removeprefix("*").strip("[]")
    return entry == "*" or bool(name and (host == name or host.endswith(f".{name.removeprefix('.')}")))

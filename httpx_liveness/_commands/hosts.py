"""Hosts as people type them: with a scheme, a port or a path, since they paste a base URL."""

from __future__ import annotations

import re

# Brackets hold an IPv6 address only if a colon is in them. Otherwise they are `fnmatch`'s.
_URL = r"(?:[^/]*://)?(?:[^/]*@)?(?:\[([^\]]*:[^\]]*)\]|([^/]*:[^/]*:[^/]*|[^/:]*))(.*)"


def split_host(text: str) -> tuple[str, str]:
    """The pattern for a URL's host, and the port and path that followed it."""
    found = re.fullmatch(_URL, text.strip(), re.DOTALL)
    assert found  # Each part may be empty.
    return found[1] or found[2], found[3].rstrip("/")


def parse_hosts(text: str) -> list[tuple[str, str]]:
    """The same for each host in a list. Raises `ValueError`."""
    hosts = [split_host(item) for item in text.replace(",", " ").split()]
    if not hosts or not all(pattern for pattern, _ in hosts):
        raise ValueError(f"it must be a host or a pattern such as *.example.com, not {text!r}")
    return hosts

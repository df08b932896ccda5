"""The client's own timeouts: one that somebody chose is kept, and a stock one gives way to ours."""

from __future__ import annotations

from collections.abc import Mapping

Timeouts = dict[str, float | None]


def chosen(timeouts: Mapping[str, float | None], library_default: object) -> Timeouts:
    """A copy in which the stock values are None. `library_default` is compared by identity."""
    result = dict(timeouts)
    is_sdk_default = result.get("connect") == 5 and result.get("read") == 600
    for name, sdk_value in (("connect", 5), ("read", 600), ("write", 600)):
        value = result.get(name)
        if value is library_default or (is_sdk_default and value == sdk_value):
            result[name] = None
    return result

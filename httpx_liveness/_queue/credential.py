"""Tells the keys of requests apart, since each has limits of its own, and keeps none of them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from hashlib import blake2b

_HEADERS = (
    b"authorization",
    b"x-api-key",
    b"api-key",
    b"x-goog-api-key",
    b"ocp-apim-subscription-key",
)
_IN_QUERY = re.compile(rb"(?:^|&)(?:api[-_]?)?key=([^&]*)", re.IGNORECASE)
# An AWS signature differs for each request. The id of the key that made it does not.
_AWS_KEY_ID = re.compile(rb"AWS4-\S+\s+Credential=[^/]*")
_SALT = os.urandom(16)


def fingerprint(headers: Mapping[bytes, bytes], query: bytes) -> bytes:
    """A salted hash of the request's credentials. `headers` has lower-case names."""
    keys = [headers[name] for name in _HEADERS if name in headers]
    if keys and (signed := _AWS_KEY_ID.match(keys[0])):
        keys[0] = signed[0]
    if query:
        keys += _IN_QUERY.findall(query)
    return blake2b(b"\n".join(keys), digest_size=16, salt=_SALT).digest()

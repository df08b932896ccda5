"""A small SDK that guards its own client or its user's, and a user with a proxy, CA and timeout."""

import ssl
import sys

import httpx

import httpx_liveness


class Acme:
    def __init__(self, http_client: httpx.Client | None = None) -> None:
        self._http = httpx_liveness.guard(http_client or httpx.Client(), label="acme")

    def ask(self, url: str) -> str:
        try:
            response = self._http.post(url, json={"model": "m", "stream": True})
        except httpx.TimeoutException as error:
            return type(error).__name__
        return str(response.status_code)


if __name__ == "__main__":
    proxy, authority, plain_url, tls_url = sys.argv[1:]
    context = ssl.create_default_context(cafile=authority)
    theirs = Acme(httpx.Client(proxy=proxy, verify=context, timeout=httpx.Timeout(20, read=1)))
    print(Acme().ask(plain_url), *(theirs.ask(tls_url) for _ in range(3)))

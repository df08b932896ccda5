"""Makes a number of calls, with a ledger."""

import sys

from support.clients import Client

url, ledger, label, count = sys.argv[1:]
with Client("httpx-sync", verify=False, ledger=ledger, label=label) as client:
    for _ in range(int(count)):
        client.fetch(url)

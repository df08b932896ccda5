"""One call in a parent, and one in each of two `multiprocessing` children, on a slow disk."""

import multiprocessing
import sys
import time

import httpx

from httpx_liveness import LivenessTransport
from httpx_liveness._reporting.ledger import Ledger

append = Ledger.append
Ledger.append = lambda *arguments: time.sleep(0.1) or append(*arguments)


def call(url, ledger):
    httpx.Client(transport=LivenessTransport(verify=False, ledger=ledger)).post(url)


if __name__ == "__main__":
    method, *arguments = sys.argv[1:]
    call(*arguments)
    for _ in range(2):
        child = multiprocessing.get_context(method).Process(target=call, args=arguments)
        child.start()
        child.join(30)
        assert child.exitcode == 0

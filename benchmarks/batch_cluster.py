"""`python -m benchmarks.batch_cluster` runs a batch on a local Dask cluster, against one limit.

It needs `distributed` and `openai`.
"""

import functools
import logging
import time

import openai
from dask.distributed import Client, WorkerPlugin, wait

import httpx_liveness
from httpx_liveness.testing import FaultyProvider, RateLimit

from .common import heading, row

CALLS, REQUESTS, PER = 600, 60, 3.0
WORKERS, THREADS = 4, 32


class Rescue(WorkerPlugin):
    def setup(self, worker):
        httpx_liveness.install(rescue_until="end")


@functools.cache
def client_for(url):
    return openai.OpenAI(base_url=url + "/v1", api_key="dummy")


def ask(prompt, url):
    messages = [{"role": "user", "content": prompt}]
    answer = client_for(url).chat.completions.create(model="m", messages=messages)
    return answer.choices[0].message.content


def run(is_rescued, hint):
    limit = RateLimit(requests=REQUESTS, per=PER, hint=hint)
    with (
        FaultyProvider("slow", limit=limit, lifetime=600) as provider,
        Client(
            n_workers=WORKERS,
            threads_per_worker=THREADS,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        if is_rescued:
            cluster.register_plugin(Rescue())
        cluster.run(lambda url: bool(client_for(url).chat), provider.url)  # Imports take a while.
        began = time.monotonic()
        calls = cluster.map(ask, [f"Prompt {n}" for n in range(CALLS)], url=provider.url)
        wait(calls)
        lost, seconds = sum(call.status != "finished" for call in calls), time.monotonic() - began
        return f"{lost} lost; {seconds:.0f} s; {len(provider.requests) / CALLS:.1f}"


def main():
    title = (
        f"{CALLS} calls on {WORKERS} workers of {THREADS} threads, at {REQUESTS} in any {PER:g} s"
    )
    heading(f"{title}: calls lost, the time, and requests a call", "", "with a hint", "no hint")
    for name, is_rescued in (("SDK alone", False), ("httpx-liveness", True)):
        row(name, *(run(is_rescued, hint) for hint in (True, False)))


if __name__ == "__main__":
    # Workers can import these functions by this name. From `__main__`, each task would get a copy.
    from . import batch_cluster

    batch_cluster.main()

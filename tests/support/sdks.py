"""openai or anthropic, sync or async, behind one blocking interface."""

import asyncio

import anthropic
import openai

from httpx_liveness.httpx2 import AsyncLivenessTransport, LivenessTransport

MESSAGES = [{"role": "user", "content": "Hi"}]


class SDK:
    def __init__(self, name, is_async, url, **settings):
        self.module = module = {"openai": openai, "anthropic": anthropic}[name]
        self.is_async = is_async
        prefix = "Async" * is_async
        make = AsyncLivenessTransport if is_async else LivenessTransport
        self.transport = make(verify=False, **settings)
        http_client = getattr(module, f"Default{prefix}HttpxClient")(transport=self.transport)
        kind = getattr(module, prefix + ("OpenAI" if module is openai else "Anthropic"))
        self.client = kind(base_url=url, api_key="key", http_client=http_client)
        self.client._calculate_retry_timeout = lambda *args, **kwargs: 0.01

    def ask(self, **options):
        """The whole response, or the list of a stream's events."""
        api = self.client.chat.completions if self.module is openai else self.client.messages
        arguments = {"model": "m", "messages": MESSAGES, "max_tokens": 9, **options}

        async def ask_async():
            async with self.client:
                result = await api.create(**arguments)
                return [event async for event in result] if options.get("stream") else result

        if self.is_async:
            return asyncio.run(ask_async())
        with self.client:
            result = api.create(**arguments)
            return list(result) if options.get("stream") else result

"""Many prompts at once, through frameworks that know nothing of our package.

Its arguments are the framework, a provider's URL and the number of prompts. It prints what each
prompt gave: text, or an error.
"""

import asyncio
import json
import multiprocessing
import sys
import tempfile
from functools import partial


async def gathered(ask, prompts):
    answers = await asyncio.gather(*map(ask, range(len(prompts)), prompts), return_exceptions=True)
    return [answer if isinstance(answer, str) else repr(answer) for answer in answers]


def litellm_batch(url, prompts):
    """Takes turns between two routes, streamed and not."""
    import litellm

    routes = [("openai/gpt-4o", url + "/v1"), ("anthropic/claude-sonnet-4-5", url)]

    async def ask(number, prompt):
        (model, base), stream = routes[number % 2], number % 4 >= 2
        messages = [{"role": "user", "content": prompt}]
        response = await litellm.acompletion(
            model, messages, api_base=base, api_key="key", stream=stream
        )
        if not stream:
            return response.choices[0].message.content
        return "".join([chunk.choices[0].delta.content or "" async for chunk in response])

    return asyncio.run(gathered(ask, prompts))


def inspect_eval(url, prompts):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import get_model

    task = inspect_ai.Task(dataset=[Sample(input=prompt) for prompt in prompts])
    model = get_model("openai/gpt-4o", base_url=url + "/v1", api_key="key")
    with tempfile.TemporaryDirectory() as folder:
        [log] = inspect_ai.eval(task, model, log_dir=folder, display="none")
        return [
            repr(sample.error) if sample.error else sample.output.completion
            for sample in log.samples
        ]


def langchain_chain(url, prompts):
    from langchain_core.output_parsers import StrOutputParser
    from langchain_openai import ChatOpenAI

    chain = ChatOpenAI(model="gpt-4o", base_url=url + "/v1", api_key="key") | StrOutputParser()

    async def ask(number, prompt):
        return "".join([text async for text in chain.astream(prompt)])

    return asyncio.run(gathered(ask, prompts))


def through_openai(url, prompt):
    from openai import OpenAI

    client = OpenAI(base_url=url + "/v1", api_key="key")
    try:
        with client, client.responses.stream(model="gpt-4o", input=prompt) as stream:
            return stream.get_final_response().output_text
    except Exception as error:  # The SDK's cannot be unpickled, which would hang a pool.
        return repr(error)


def pool_of_workers(url, prompts):
    with multiprocessing.Pool(3) as pool:
        return pool.map(partial(through_openai, url), prompts, 1)


def one_by_one(url, prompts):
    return [through_openai(url, prompt) for prompt in prompts]


if __name__ == "__main__":
    framework, url, count = sys.argv[1:]
    answers = globals()[framework](url, [f"prompt {number}" for number in range(int(count))])
    print("\n" + json.dumps(answers))

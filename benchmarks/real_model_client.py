"""A plain openai program for `real_model.py`, which knows nothing of our package.

For each line of its input it streams an answer, and prints what it got.
"""

import sys

import openai

TOKENS = 32


def ask(client, prompt):
    stream = client.chat.completions.create(
        model="local",
        messages=[{"role": "user", "content": prompt}],
        max_tokens=TOKENS,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True},
    )
    chunks = list(stream)
    reasons = [choice.finish_reason for chunk in chunks for choice in chunk.choices]
    usage = chunks[-1].usage if chunks else None
    is_one_attempt = len({chunk.id for chunk in chunks}) == 1
    return is_one_attempt and "length" in reasons and usage and usage.completion_tokens == TOKENS


if __name__ == "__main__":
    client = openai.OpenAI(base_url=sys.argv[1], api_key="none")
    for line in sys.stdin:
        try:
            print("whole" if ask(client, line) else "half", flush=True)
        except openai.OpenAIError:
            print("lost", flush=True)

"""Runs a streaming agent with one tool in each framework, and knows nothing of our package.

Its argument maps frameworks to providers' URLs. It prints each agent's answer or error, and the
arguments with which its tool was called.
"""

import asyncio
import json
import sys

QUESTION = "What is the weather in Paris?"
FORECAST = "Sunny all day"
tool_calls = []


def get_weather(city: str, unit: str) -> str:
    """Gives the forecast for a city."""
    tool_calls.append({"city": city, "unit": unit})
    return FORECAST


async def openai_agents(url):
    import agents

    agents.set_tracing_disabled(True)
    provider = agents.OpenAIProvider(base_url=url + "/v1", api_key="key")
    config = agents.RunConfig(model="gpt-4o", model_provider=provider)
    agent = agents.Agent(name="forecaster", tools=[agents.function_tool(get_weather)])
    result = agents.Runner.run_streamed(agent, QUESTION, run_config=config)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def pydantic_ai(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    async def watch(context, events):
        async for _ in events:
            pass

    provider = AnthropicProvider(base_url=url, api_key="key")
    agent = Agent(AnthropicModel("claude-sonnet-4-5", provider=provider), tools=[get_weather])
    return (await agent.run(QUESTION, event_stream_handler=watch)).output


async def langchain(url):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-4o", base_url=url + "/v1", api_key="key", streaming=True)
    state = await create_agent(model, [get_weather]).ainvoke({"messages": [("user", QUESTION)]})
    return state["messages"][-1].text


AGENTS = {"openai-agents": openai_agents, "pydantic-ai": pydantic_ai, "langchain": langchain}


async def run(name, url):
    tool_calls.clear()
    try:
        result = {"answer": await AGENTS[name](url)}
    except Exception as error:
        result = {"error": f"{type(error).__name__}: {error}"}
    return {**result, "tool_calls": list(tool_calls)}


async def main(urls):
    print("\n" + json.dumps({name: await run(name, url) for name, url in urls.items()}))


if __name__ == "__main__":
    asyncio.run(main(json.loads(sys.argv[1])))

"""An agent on Pydantic AI, over OpenAI's Responses API."""

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset

from serving import INSTRUCTIONS, Answer, Task, main


async def run(task: Task) -> Answer:
    model = f"openai-responses:{task.model}"
    # By default it raises an exception when a tool fails twice, and the model then says nothing that could be judged.
    agent = Agent(model, instructions=INSTRUCTIONS, toolsets=[MCPToolset(task.url)], retries=4)
    result = await agent.run(task.text)
    return Answer(result.output, result.usage.total_tokens)


if __name__ == "__main__":
    main(run)

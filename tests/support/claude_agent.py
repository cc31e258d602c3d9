"""Puts each argument to the agent of claude-agent-sdk in turn, and prints a line of JSON for each result.

It is a program of its own because the SDK hands its whole environment to the agent.
"""

import asyncio
import json
import sys

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ResultMessage


async def main():
    options = ClaudeAgentOptions(
        model="local",
        system_prompt={"type": "preset", "preset": "claude_code"},
        allowed_tools=["Bash(echo *)"],
        setting_sources=[],
        max_turns=4,
    )
    async with ClaudeSDKClient(options) as client:
        for prompt in sys.argv[1:]:
            await client.query(prompt)
            async for message in client.receive_response():
                if isinstance(message, ResultMessage):
                    print(
                        json.dumps(
                            {"failed": message.is_error, "text": message.result, "usage": message.usage}
                        )
                    )


asyncio.run(main())

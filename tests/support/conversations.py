"""One conversation through each API, kept as its SDK's users keep it: replies go back as they came."""

import json
from dataclasses import dataclass, field

import anthropic
import openai
from support import wire
from support.scripted_server import KEY


@dataclass
class Turn:
    text: str
    reasoning: str
    calls: list[tuple[str, dict]]
    stop: str  # in the API's own word
    prompt_tokens: int = field(default=0, compare=False)
    cached_tokens: int = field(default=0, compare=False)
    output_tokens: int = field(default=0, compare=False)
    reasoning_tokens: int = field(default=0, compare=False)


class Conversation:
    """`tools` have a name, a description and parameters. Options are fields of the request."""

    def __init__(self, server, stream=False, system=None, tools=()):
        self.stream, self.system, self.tools = stream, system, tools
        self.history = []
        self.open_calls = []
        self.received = None  # the latest body, or its events
        self.client = self.connect(server.url)

    def settings(self, sdk):
        direct = sdk.DefaultHttpxClient(trust_env=False, verify=False, event_hooks={"response": [self.check]})
        return {"api_key": KEY, "max_retries": 0, "http_client": direct}

    def connect(self, url):
        return openai.OpenAI(base_url=url + "/v1", **self.settings(openai))

    def check(self, response):
        text = response.read().decode()
        self.received = wire.check(
            response.url.path, response.status_code, response.headers["content-type"], text
        )

    def ask(self, text, /, **options):
        self.history.append({"role": "user", "content": text})
        return self.exchange(options)

    def give_results(self, *texts, **options):
        self.history += [self.result(id, text) for id, text in zip(self.open_calls, texts, strict=True)]
        return self.exchange(options)


class Chat(Conversation):
    END, CALLED, CUT = "stop", "tool_calls", "length"

    @staticmethod
    def options(think=None, budget=None, cap=None, schema=None, choice=None, several=True):
        named = {"type": "function", "function": {"name": choice}}
        return {
            "reasoning_effort": {True: "high", False: "none"}.get(think),
            "reasoning_budget": budget,
            "max_completion_tokens": cap,
            "response_format": schema
            and {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}},
            "tool_choice": choice if choice in (None, "none", "required") else named,
            "parallel_tool_calls": several,
        }

    def result(self, id, text):
        return {"role": "tool", "tool_call_id": id, "content": text}

    def exchange(self, options):
        request = {
            "model": "any",
            "messages": [{"role": "system", "content": self.system}] * bool(self.system) + self.history,
            "tools": [{"type": "function", "function": tool} for tool in self.tools],
            "extra_body": options,
        }
        if self.stream:
            with self.client.chat.completions.stream(
                **request, stream_options={"include_usage": True}
            ) as stream:
                try:
                    completion = stream.get_final_completion()
                except openai.LengthFinishReasonError as cut:
                    completion = cut.completion
        else:
            completion = self.client.chat.completions.create(**request)
        choice, usage = completion.choices[0], completion.usage
        message, calls = choice.message, choice.message.tool_calls or []
        self.history.append(message.model_dump())
        self.open_calls = [call.id for call in calls]
        return Turn(
            message.content or "",
            getattr(message, "reasoning_content", ""),
            [(call.function.name, json.loads(call.function.arguments)) for call in calls],
            choice.finish_reason,
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
            usage.completion_tokens,
            usage.completion_tokens_details.reasoning_tokens,
        )


class Messages(Conversation):
    END, CALLED, CUT = "end_turn", "tool_use", "max_tokens"

    @staticmethod
    def options(think=None, budget=None, cap=1000, schema=None, choice=None, several=True):
        kind = {None: "auto", "none": "none", "required": "any"}.get(choice, "tool")
        thinking = {True: {"type": "adaptive"}, False: {"type": "disabled"}}.get(think)
        return {
            "thinking": thinking if budget is None else {"type": "enabled", "budget_tokens": budget},
            "max_tokens": cap,
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
            "tool_choice": {"type": kind, "name": choice, "disable_parallel_tool_use": not several},
        }

    def connect(self, url):
        return anthropic.Anthropic(base_url=url, **self.settings(anthropic))

    def result(self, id, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]}

    def exchange(self, options):
        request = {
            "model": "any",
            "max_tokens": 1000,
            "system": self.system,
            "messages": self.history,
            "tools": [
                {"input_schema" if key == "parameters" else key: value for key, value in tool.items()}
                for tool in self.tools
            ],
            "extra_body": options,
        }
        if self.stream:
            with self.client.messages.stream(**request) as stream:
                message = stream.get_final_message()
        else:
            message = self.client.messages.create(**request)
        usage, calls = message.usage, [block for block in message.content if block.type == "tool_use"]
        assert all(block.signature for block in message.content if block.type == "thinking")
        self.history.append({"role": "assistant", "content": message.content})
        self.open_calls = [call.id for call in calls]
        return Turn(
            "".join(block.text for block in message.content if block.type == "text"),
            "".join(block.thinking for block in message.content if block.type == "thinking"),
            [(call.name, call.input) for call in calls],
            message.stop_reason,
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
            usage.cache_read_input_tokens,
            usage.output_tokens,
            usage.output_tokens_details.thinking_tokens,
        )


class Responses(Conversation):
    END, CALLED, CUT = "completed", "completed", "incomplete"

    @staticmethod
    def options(think=None, budget=None, cap=None, schema=None, choice=None, several=True):
        return {
            "reasoning": {"effort": {True: "high", False: "none"}.get(think)},
            "reasoning_budget": budget,
            "max_output_tokens": cap,
            "text": schema and {"format": {"type": "json_schema", "name": "s", "schema": schema}},
            "tool_choice": choice
            if choice in (None, "none", "required")
            else {"type": "function", "name": choice},
            "parallel_tool_calls": several,
        }

    def result(self, id, text):
        return {"type": "function_call_output", "call_id": id, "output": text}

    def exchange(self, options):
        request = {
            "model": "any",
            "instructions": self.system,
            "input": self.history,
            "tools": [{"type": "function", **tool} for tool in self.tools],
            "extra_body": options,
        }
        if self.stream:
            with self.client.responses.stream(**request) as stream:
                response = list(stream)[-1].response
        else:
            response = self.client.responses.create(**request)
        if response.error:
            raise ResponseFailed(response.error.code, response.error.message)
        usage, calls = response.usage, [item for item in response.output if item.type == "function_call"]
        self.history += response.output
        self.open_calls = [call.call_id for call in calls]
        return Turn(
            response.output_text,
            "".join(item.content[0].text for item in response.output if item.type == "reasoning"),
            [(call.name, json.loads(call.arguments)) for call in calls],
            response.status,
            usage.input_tokens,
            usage.input_tokens_details.cached_tokens,
            usage.output_tokens,
            usage.output_tokens_details.reasoning_tokens,
        )


class ResponseFailed(Exception):
    """OpenAI's SDK raises nothing for response.failed."""


APIS = [Chat, Messages, Responses]
ERRORS = (openai.APIError, anthropic.APIError, ResponseFailed)

RUN_TERMINAL = {
    "name": "run_terminal",
    "description": "Runs a shell command.",
    "parameters": {
        "type": "object",
        "properties": {
            "command": {"type": "string", "description": "What to run."},
            "attempts": {"type": "integer", "description": "How often to try."},
        },
        "required": ["command"],
    },
}

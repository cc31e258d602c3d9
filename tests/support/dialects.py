"""How each family of models writes a reply, and a checkpoint without weights that has its markers."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from support import tiny_model


@dataclass(frozen=True)
class Dialect:
    template: str  # the name of its published file
    special: tuple[str, ...]
    added: tuple[str, ...]  # markers that its tokenizer does not call special
    ends: tuple[str, ...]  # the first ends an answer, and the last a call
    call: Callable[[str, dict], str]
    reasoning: str | None = None  # around {}, as it follows the prompt's end
    answer: str = "{}"
    bos: str | None = None
    # For its config. Recurrent and windowed layers limit where a cached prompt can resume.
    layers: dict = field(default_factory=dict)

    @property
    def markers(self):
        return self.special + self.added

    def reply(self, text="", call=None, reasoning=""):
        """What the model writes, up to its end token."""
        thought = self.reasoning.format(reasoning) if self.reasoning and reasoning else ""
        if call:
            return thought + text + self.call(*call) + self.ends[-1]
        return thought + self.answer.format(text) + self.ends[0]

    def encode(self, text):
        tokens = []
        for piece in re.split("(" + "|".join(map(re.escape, self.markers)) + ")", text):
            tokens += [256 + self.markers.index(piece)] if piece in self.markers else piece.encode()
        return tokens

    def decode(self, tokens):
        pieces = [bytes([byte]) for byte in range(256)] + [marker.encode() for marker in self.markers]
        return b"".join(pieces[token] for token in tokens).decode()

    def write_checkpoint(self, folder, template):
        tokenizer = tiny_model.tokenizer()
        flags = tokenizer["added_tokens"][0]
        tokenizer["added_tokens"] = [
            flags | {"id": 256 + i, "content": marker, "special": marker in self.special}
            for i, marker in enumerate(self.markers)
        ]
        config = {"eos_token_id": self.encode("".join(self.ends)), "max_position_embeddings": 1 << 18}
        settings = {"bos_token": self.bos, "eos_token": self.ends[0], "chat_template": template}
        files = {
            "config.json": tiny_model.CONFIG | self.layers | config,
            "tokenizer.json": tokenizer,
            "tokenizer_config.json": settings,
        }
        return tiny_model.write(folder, {name: tiny_model.encoded(value) for name, value in files.items()})


def dumps(value):
    return json.dumps(value, ensure_ascii=False)


def tagged_json(name, arguments):
    return f"<tool_call>\n{dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def xml_parameters(name, arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def gemma(name, arguments):
    quoted = {
        key: f'<|"|>{value}<|"|>' if isinstance(value, str) else value for key, value in arguments.items()
    }
    pairs = ",".join(f"{key}:{value}" for key, value in quoted.items())
    return f"<|tool_call>call:{name}{{{pairs}}}<tool_call|>"


def harmony(name, arguments):
    return f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{dumps(arguments)}"


def pythonic(name, arguments):
    pairs = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return f"<|tool_call_start|>[{name}({pairs})]<|tool_call_end|>"


def bare_json(name, arguments):
    return dumps({"name": name, "parameters": arguments})


RECURRENT = {
    "model_type": "lfm2",
    "layer_types": ["conv", "full_attention"],
    "block_auto_adjust_ff_dim": False,
}
WINDOWED = {
    "model_type": "gpt_oss",
    "head_dim": 64,
    "sliding_window": 128,
    "num_local_experts": 2,
    "num_experts_per_tok": 1,
    "rope_scaling": {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 8192},
}
CHATML = ("<|im_start|>", "<|im_end|>")
QWEN3 = Dialect(
    "Qwen-Qwen3-0.6B",
    special=CHATML,
    added=("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>", "<think>", "</think>"),
    ends=("<|im_end|>",),
    call=tagged_json,
    reasoning="<think>\n{}\n</think>\n\n",
)
QWEN3_5 = replace(
    QWEN3, template="Qwen3.5-4B", call=xml_parameters, reasoning="{}\n</think>\n\n", layers=RECURRENT
)
LFM2 = Dialect(
    "LFM2-8B-A1B",
    special=(
        "<|startoftext|>",
        *CHATML,
        *(f"<|tool_{part}_{side}|>" for part in ["list", "call", "response"] for side in ["start", "end"]),
    ),
    added=(),
    ends=("<|im_end|>",),
    call=pythonic,
    bos="<|startoftext|>",
    layers=RECURRENT,
)
LLAMA3 = Dialect(
    "meta-llama-Llama-3.1-8B-Instruct",
    special=tuple(
        "<|begin_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|eom_id|> <|python_tag|>".split()
    ),
    added=(),
    ends=("<|eot_id|>", "<|eom_id|>"),
    call=bare_json,
    bos="<|begin_of_text|>",
)
GEMMA4 = Dialect(
    "google-gemma-4-31B-it",
    special=(
        *("<bos>", "<|think|>", '<|"|>'),
        *(f"<|{name}>" for name in ["turn", "channel", "tool", "tool_call", "tool_response"]),
        *(f"<{name}|>" for name in ["turn", "channel", "tool", "tool_call", "tool_response"]),
    ),
    added=(),
    ends=("<turn|>", "<|tool_response>"),
    call=gemma,
    reasoning="<|channel>thought\n{}<channel|>",
    bos="<bos>",
    layers=WINDOWED,
)
HARMONY = Dialect(
    "openai-gpt-oss-120b",
    special=tuple(f"<|{name}|>" for name in "start end channel message constrain return call".split()),
    added=(),
    ends=("<|return|>", "<|call|>"),
    call=harmony,
    reasoning="<|channel|>analysis<|message|>{}<|end|><|start|>assistant",
    answer="<|channel|>final<|message|>{}",
    layers=WINDOWED,
)
PUBLISHED = [
    replace(QWEN3, template="Qwen-Qwen2.5-7B-Instruct", added=QWEN3.added[:2], reasoning=None),
    QWEN3,
    replace(QWEN3, template="Qwen3-Coder", call=xml_parameters, reasoning=None),
    QWEN3_5,
    GEMMA4,
    HARMONY,
    LFM2,
    replace(LFM2, template="LFM2.5-Instruct"),
    LLAMA3,
    replace(LLAMA3, template="meta-llama-Llama-3.2-3B-Instruct"),
]

# Our own, for QWEN3's markers. It shows all that it is given, so that tests can see what a request became.
PLAIN_TEMPLATE = (
    "{% if tools %}<|im_start|>tools\n{% for tool in tools %}{{ tool.function | tojson }}\n{% endfor %}"
    "<|im_end|>\n{% endif %}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n"
    "{% if message.reasoning_content %}<think>\n{{ message.reasoning_content }}\n</think>\n\n{% endif %}"
    "{{ message.content }}{% for call in message.tool_calls or [] %}"
    '<tool_call>\n{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n'
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)


def plain_turns(prompt):
    """The roles and texts that PLAIN_TEMPLATE was given."""
    return re.findall(r"<\|im_start\|>(\w+)\n(.*?)<\|im_end\|>", prompt, re.DOTALL)


def plain_tools(prompt):
    return [json.loads(line) for line in dict(plain_turns(prompt)).get("tools", "").splitlines()]

"""Renders chat templates with Scoria and with transformers, and compares the two."""

import json
import subprocess
from copy import deepcopy
from datetime import datetime
from unittest import mock

NOW = 1_772_600_767  # early March, so that padded and unpadded days differ

DEFAULTS = {"messages": [], "tools": None, "variables": {}, "add_generation_prompt": True, "now": NOW}


def render_with_scoria(build, requests):
    """One reply for each request: {"text", "literal"} or {"error", "broken"}."""
    lines = "".join(json.dumps(DEFAULTS | request) + "\n" for request in requests)
    done = subprocess.run(
        [build / "tests/render_chat"], input=lines.encode(), stdout=subprocess.PIPE, check=True
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


def render_with_transformers(request):
    """The text, or the exception."""
    from transformers.utils import chat_template_utils

    request = deepcopy(DEFAULTS | request)  # a failing `indent` appends to the list that it was given
    with mock.patch.object(chat_template_utils, "datetime") as clock:
        clock.now.return_value = datetime.fromtimestamp(request["now"])
        try:
            texts, _ = chat_template_utils.render_jinja_template(
                [request["messages"]],
                tools=request["tools"],
                chat_template=request["source"],
                add_generation_prompt=request["add_generation_prompt"],
                **(request.get("special_tokens", {}) | request["variables"]),
            )
        except Exception as error:  # templates fail with whatever Python raises
            return error
    return texts[0]


def agrees(reply, expected):
    """The same text, or an error of the same sort, which has the template's own message if it raised one."""
    from jinja2 import TemplateError, TemplateSyntaxError

    if isinstance(expected, str):
        return reply.get("text") == expected
    if "error" not in reply:
        return False
    if type(expected) is TemplateError:
        return not reply["broken"] and str(expected)[:200] in reply["error"]
    return reply["broken"] or not isinstance(expected, TemplateSyntaxError | SyntaxError)


def compare(build, requests):
    """Fails unless all agree. Returns how many gave text."""
    replies = render_with_scoria(build, requests)
    differences = []
    for request, reply in zip(requests, replies, strict=True):
        expected = render_with_transformers(request)
        if not agrees(reply, expected):
            subject = request.get("messages") or request["source"]
            differences.append(f"{subject!r}\n  ours   {reply.get('text', reply)!r}\n  theirs {expected!r}")
    assert not differences, f"{len(differences)} of {len(requests)} differ:\n" + "\n".join(differences[:25])
    return sum("text" in reply for reply in replies)

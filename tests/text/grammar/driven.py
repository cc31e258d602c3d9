"""Runs the grammar through grammar_driver, and validates what it writes with `jsonschema`."""

import datetime
import json
import re
import subprocess

import pydantic
from jsonschema import Draft202012Validator, FormatChecker
from jsonschema.validators import validator_for

# In the order of the enums in C++.
CALLS = ["none", "tagged_json", "xml_parameters", "gemma", "harmony", "pythonic", "bare_json"]
REASONING = ["none", "think_tags", "gemma", "harmony"]
STARTS = ["turn", "reasoning", "answer"]
CHOICES = ["automatic", "none", "required", "named"]


class Refused(Exception):
    pass


def as_text(schema):
    return schema if isinstance(schema, str) else json.dumps(schema)


def tool(name, parameters, strict=True):
    return {"name": name, "parameters": as_text(parameters), "strict": strict}


class Driver:
    def __init__(self, build, *arguments):
        command = [build / "tests" / "grammar_driver", *arguments]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, schema="", calls="none", reasoning="none", start="answer", choice="automatic", **others):
        """Samples `samples` replies, `checked` of them with each mask checked, and tries each of `texts`."""
        request = {"schema": as_text(schema), "tools": [], "name": "", "several": True, "texts": []}
        request |= {"calls": CALLS.index(calls), "reasoning": REASONING.index(reasoning)}
        request |= {"start": STARTS.index(start), "choice": CHOICES.index(choice)}
        request |= {"samples": 0, "checked": 0, "seed": 0, "max_tokens": 1000}
        print(json.dumps(request | others), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        if "error" in reply:
            raise Refused(reply["error"])
        return reply

    def accepted(self, texts, *arguments, **options):
        verdicts = self.ask(*arguments, texts=texts, **options)["accepted"]
        return [text for text, is_accepted in zip(texts, verdicts, strict=True) if is_accepted]


def format_checker():
    """`jsonschema` checks these formats only with packages that the tests do without."""
    checker = FormatChecker()

    def define(name, check):
        checker.checks(name, raises=ValueError)(lambda text: not isinstance(text, str) or check(text))

    def is_hostname(text):
        labels = text.encode("ascii").decode().split(".")
        is_plain = all(len(label) <= 63 and label.replace("-", "").isalnum() for label in labels)
        return len(text) <= 253 and is_plain and all(label.strip("-") == label for label in labels)

    duration = r"P(\d+W|(\d+Y)?(\d+M)?(\d+D)?(T(\d+H)?(\d+M)?(\d+S)?)?)(?<![PT])"
    uri = r"[a-zA-Z][-+.\w]*:([-\w.~:/?@!$&'()*+,;=]|%[0-9a-fA-F]{2})*(#[-\w.~:/?@!$&'()*+,;=%]*)?"
    define("date-time", lambda text: datetime.datetime.fromisoformat(text).tzinfo is not None)
    define("time", lambda text: datetime.time.fromisoformat(text).tzinfo is not None)
    define("duration", lambda text: re.fullmatch(duration, text))
    define("hostname", is_hostname)
    define("uri", lambda text: re.fullmatch(uri, text, re.ASCII))
    define("uuid4", pydantic.TypeAdapter(pydantic.UUID4).validate_python)
    return checker


FORMATS = format_checker()


def validator(schema):
    return validator_for(schema, default=Draft202012Validator)(schema, format_checker=FORMATS)

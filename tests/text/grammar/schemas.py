"""Schemas with values that fit them: from Pydantic itself, in the manner of Zod, and for single keywords."""

import datetime
import decimal
import enum
import ipaddress
import uuid
from typing import Annotated, Any, Literal

from pydantic import UUID4, AnyUrl, BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "green"
    GREY_BLUE = 'grey "blue"'


class Address(BaseModel):
    street: str = Field(max_length=40, description="With its number")
    postcode: str = Field(pattern=r"^\d{5}(-\d{4})?$")


class Person(BaseModel):
    model_config = ConfigDict(extra="forbid")
    name: str = Field(min_length=1, max_length=20)
    age: int = Field(ge=0, lt=150)
    home: Address | None = None
    colour: Colour = Colour.RED


class Tree(BaseModel):
    value: int
    children: list["Tree"] = Field(default=[], max_length=2)


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(gt=0, le=9)


class Dog(BaseModel):
    kind: Literal["dog", "puppy"] = "dog"
    good: bool = True


class Owner(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(min_length=1, max_length=3)


class Meeting(BaseModel):
    day: datetime.date
    start: datetime.datetime
    length: datetime.timedelta


class Host(BaseModel):
    id: uuid.UUID
    key: UUID4
    address: ipaddress.IPv4Address | ipaddress.IPv6Address


class Sum(BaseModel):
    left: "Sum | Product | float"
    right: float


class Product(BaseModel):
    left: "Sum | Product | float"
    factor: int


class Tagged(BaseModel):
    model_config = ConfigDict(extra="allow")
    tag: str = Field(max_length=4)


def of_type(annotation, *values):
    return TypeAdapter(annotation).json_schema(), list(values)


ID = "123e4567-e89b-42d3-a456-426614174000"
PYDANTIC = {
    "person": of_type(
        Person,
        {"name": "Zoë", "age": 0},
        {
            "name": "a\n😀",
            "age": 149,
            "home": {"street": "", "postcode": "12345-6789"},
            "colour": 'grey "blue"',
        },
    ),
    "tree": of_type(Tree, {"value": -1, "children": [{"value": 2}, {"value": 3, "children": []}]}),
    "discriminated": of_type(Owner, {"pets": [{"kind": "cat", "lives": 9}, {"kind": "puppy"}]}),
    "meeting": of_type(
        Meeting, {"day": "2000-02-29", "start": "2024-12-31T23:59:59.5+05:30", "length": "PT1H30M"}
    ),
    "host": of_type(
        Host, {"id": ID, "key": ID, "address": "10.0.255.1"}, {"id": ID, "key": ID, "address": "fe80::1"}
    ),
    "mutual recursion": of_type(
        Sum, {"left": {"left": {"left": 1e-07, "right": 2}, "factor": 3}, "right": 0.5}
    ),
    "extra allowed": of_type(Tagged, {"tag": "a", "ta": [1], "tags": None}),
    "tuple": of_type(tuple[int, str, bool], [1, "two", False]),
    "set of enum": of_type(Annotated[set[Colour], Field(min_length=2)], ["green", "red"]),
    "dict": of_type(dict[str, list[int]], {}, {"a": [], "": [1, 2]}),
    "enum keys": of_type(dict[Colour, int], {"red": 1, "green": 2}),
    "patterned keys": of_type(
        dict[Annotated[str, StringConstraints(pattern="^[a-z]+$")], bool], {"ab": True}
    ),
    "bounded dict": of_type(Annotated[dict[str, int], Field(min_length=1, max_length=2)], {"a": 1, "b": 2}),
    "decimal": of_type(decimal.Decimal, 1.5, "-12.50"),
    "price": of_type(Annotated[decimal.Decimal, Field(max_digits=5, decimal_places=2)], "123.45"),
    "probability": of_type(Annotated[float, Field(gt=0, lt=1)], 0.30000000000000004, 1e-05),
    "multiple": of_type(Annotated[int, Field(multiple_of=7, ge=-20, le=1000)], -14, 0, 994),
    "literals": of_type(Literal[1, "1", None, True], 1, "1", None, True),
    "url": of_type(AnyUrl, "https://example.org:8080/a/b%20c?x=1#top", "mailto:a@b.org", "file:///etc/hosts"),
    "any": of_type(Any, {"a": [1, -0.5, None, {"b": "\x00\\/"}]}, "text", 1e21),
}

SAFE = {"minimum": -9007199254740991, "maximum": 9007199254740991}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
EMAIL = r"^(?!\.)(?!.*\.\.)([\w'+\-.]*)[\w+-]@([a-zA-Z0-9][a-zA-Z0-9-]*\.)+[a-zA-Z]{2,}$"


def closed(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def text(**keywords):
    return {"type": "string", **keywords}


ZOD = {
    "safe integer": ({"type": "integer", **SAFE}, [9007199254740991, -9007199254740991, 0]),
    "email": (text(format="email", pattern=EMAIL), ["o'neil.b+c@mail.example.org"]),
    "nullable": (
        closed(a={"type": ["string", "null"]}, b={"anyOf": [{"not": {}}, {"type": "boolean"}]}),
        [{"a": None, "b": True}],
    ),
    "old tuple": (
        DRAFT_7 | {"type": "array", "items": [text(), {"const": 1}], "additionalItems": {"type": "null"}},
        [["", 1, None]],
    ),
    "definitions": (
        DRAFT_7
        | {
            "$ref": "#/definitions/a~1b",
            "definitions": {
                "a/b": closed(x=text(maxLength=3), y={"$ref": "#/definitions/a~1b/properties/x"})
            },
        },
        [{"x": "abc", "y": ""}],
    ),
    "linked list": (closed(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}), [{"next": {"next": None}}]),
    "record": (
        {
            "type": "object",
            "propertyNames": text(minLength=2, maxLength=3),
            "additionalProperties": {"type": "number"},
        },
        [{"ab": 1}],
    ),
    "intersection": (
        {
            "allOf": [
                {"type": "object", "properties": {"a": {"type": "number", "minimum": 3}}, "required": ["a"]},
                {"type": "object", "properties": {"b": text(), "a": {"type": "integer", "maximum": 5}}},
            ]
        },
        [{"a": 3}, {"a": 5, "b": ""}],
    ),
    "affixes": (text(allOf=[{"pattern": "^ab.*"}, {"pattern": '.*"$'}], maxLength=8), ['ab"', 'ab cd e"']),
    "union by keys": (
        {"oneOf": [closed(a=text()), closed(b=text()), {"type": "array", "maxItems": 1}]},
        [{"a": ""}, {"b": ""}, [0]],
    ),
}

KEYWORDS = {
    "json object": ({"type": "object"}, [{}, {"a": {"b": []}}]),
    "time": (text(format="time"), ["00:00:00Z", "23:59:59.123-08:00"]),
    "date": (text(format="date"), ["0001-01-01", "2024-02-29", "9999-12-31"]),
    "duration": (text(format="duration"), ["P3W", "P1Y2M3DT4H5M6S", "PT0S"]),
    "hostname": (text(format="hostname", maxLength=70), ["localhost", "a-1.example.org"]),
    "ipv6": (text(format="ipv6"), ["::", "1:2:3:4:5:6:7:8", "1::8", "1:2:3:4:5:6:7::"]),
    "exact length": (text(minLength=17, maxLength=17), ["é" * 17, "😀\n" * 8 + "x"]),
    "huge length": (text(minLength=3, maxLength=2_000_000_000), ["abc", "x" * 3000]),
    "length just past a token": (text(maxLength=60), ["x" * 60]),
    "length of a pattern": (text(pattern="^(abc|de)+$", minLength=7, maxLength=7), ["abcdede"]),
    "classes": (text(pattern=r"^\S\W\D[^\w\s][à-ÿ😀-😎]\s$"), ["a-x!é ", "é b\\😀\n"]),
    "password": (text(pattern=r"^(?=.*\d)(?=.*[A-Z])[!-~]{4,8}$"), ["aB3'", '1"""A']),
    "long run": (text(pattern=r'^[a-z"}]{3,100000}$', maxLength=30), ["abc", '"}' * 15]),
    "thousands": ({"type": "integer", "multipleOf": 1000, **SAFE}, [-1000, 1_700_000_000_000]),
    "negative range": (
        {"type": "number", "exclusiveMinimum": -12.25, "maximum": -0.001},
        [-12.2499, -0.001, -3],
    ),
    "quarters": ({"type": "number", "multipleOf": 0.25, "minimum": 0.1}, [0.25, 3, 7.5, 2.0]),
    "large integers": (
        {"type": "integer", "exclusiveMinimum": 2**64 - 3, "maximum": 2**64 - 1},
        [2**64 - 2, 2**64 - 1],
    ),
    "counted items": (
        {
            "type": "array",
            "prefixItems": [{"const": "x"}],
            "items": {"type": "boolean"},
            "minItems": 3,
            "maxItems": 4,
        },
        [["x", True, False]],
    ),
    "structured enum": (
        {"enum": [{"a": [1, "x"]}, [], 2.5, "s"], "maxLength": 0},
        [{"a": [1, "x"]}, [], 2.5],
    ),
    "impossible parts": (
        {
            "properties": {
                "a": False,
                "b": {"$ref": "#/$defs/loop"},
                "c": {"items": text(minLength=2, maxLength=1)},
                "d": {"type": "integer", "minimum": 0.2, "maximum": 0.8},
            },
            "$defs": {"loop": closed(again={"$ref": "#/$defs/loop"})},
        },
        [{}, {"c": []}],
    ),
    "many optional": (
        {"properties": {f"p{i}": {"const": i} for i in range(100)}, "required": ["p50"]},
        [{"p3": 3, "p50": 50, "p99": 99}],
    ),
    "long enum": ({"enum": [f"city {i}" for i in range(3000)]}, ["city 1", "city 2999"]),
}

ALL = PYDANTIC | ZOD | KEYWORDS

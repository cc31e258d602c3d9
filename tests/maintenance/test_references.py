"""The record of what the references compute."""

import json

import pytest
from support.checkout import dev
from upgrades.git import ROOT
from upgrades.references import RECORD, TOLERANCE, changes, pins_hash, record_text

OLD = {"same": "ab", "hash": "cd", "rounding": [1.0, 2.0], "logits": [1.0, 2.0], "gone": "ef"}
NEW = {"same": "ab", "hash": "00", "rounding": [1.0, 2.0 + TOLERANCE], "logits": [1.5, 1.5], "fresh": "12"}


def test_the_record_was_made_with_these_pins():
    assert json.loads(RECORD.read_text())["pins"] == pins_hash(ROOT), (
        "run ./dev references, and read its report"
    )


def test_changes_are_told_from_rounding():
    assert list(changes(OLD, NEW)) == [
        "new      fresh",
        "removed  gone",
        "CHANGED  hash: cd -> 00",
        "CHANGED  logits: moved by about 0.5 a logit",
    ]


def test_rounding_leaves_the_record_as_it_was():
    assert json.loads(record_text("pins", OLD, NEW))["values"] == NEW | {"rounding": OLD["rounding"]}


@pytest.mark.slow
def test_the_references_compute_what_is_recorded():
    result = dev(ROOT, "references", "--check")
    assert result.returncode == 0, result.stdout + result.stderr

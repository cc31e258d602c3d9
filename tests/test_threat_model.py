"""docs/threat-model.md names only what exists, and every source folder and dependency."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent


def listed(label):
    text = (ROOT / "docs" / "threat-model.md").read_text()
    items = re.findall(rf"^- {label}: (.*(?:\n  .*)*)", text, re.MULTILINE)
    assert items
    return {name for item in items for name in re.findall(r"`([^`]+)`", item)}


def test_the_code_that_it_names_exists():
    assert [path for path in listed("Code") if not (ROOT / path).exists()] == []


def test_the_tests_that_it_names_exist():
    def exists(path, _, name):
        if not name or not (ROOT / path).is_file():
            return (ROOT / path).exists()
        return re.search(rf"^(def |TEST\w*\((\w+, )?){name}\b", (ROOT / path).read_text(), re.MULTILINE)

    assert [test for test in listed("Tests") if not exists(*test.partition("::"))] == []


def test_it_names_every_source_folder():
    """By itself or by one of its own files; a parent folder does not stand for it."""
    sources = (path for top in ("apps", "include", "src") for path in (ROOT / top).rglob("*"))
    folders = {path.parent for path in sources if path.suffix in {".cpp", ".h", ".comp", ".glsl"}}
    named = {(ROOT / path).parent if (ROOT / path).is_file() else ROOT / path for path in listed("Code")}
    assert sorted(str(folder.relative_to(ROOT)) for folder in folders - named) == []


def test_it_names_exactly_the_dependencies():
    manifest = (ROOT / "environment.yml").read_text().partition("\ndependencies:\n")[2]
    assert listed("Dependencies") == set(re.findall(r"^ +- ([\w.-]+)", manifest, re.MULTILINE))

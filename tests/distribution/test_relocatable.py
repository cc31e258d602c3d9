"""The tree that the archive and an install hold, made from this build and then moved."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hub.mock_hub import MockHub
from support import tiny_model
from support.program import Program, Terminal
from upgrades.git import ROOT

TOOLCHAIN = (ROOT / ".env/toolchain").resolve()


@pytest.fixture(scope="module")
def prefix(build, tmp_path_factory):
    records = [json.loads(path.read_text()) for path in TOOLCHAIN.glob("conda-meta/lib[a-z]*.json")]
    if not records or not all(Path(record["extracted_package_dir"]).exists() for record in records):
        pytest.skip("conda's package cache, which has the licences, has been cleaned")
    stage = tmp_path_factory.mktemp("relocatable") / "stage"
    subprocess.run(["cmake", "--install", build, "--prefix", stage], check=True, stdout=subprocess.DEVNULL)
    settings = [f"-DPREFIX={stage}", f"-DTOOLCHAIN={TOOLCHAIN}", f"-DMANIFEST={ROOT}/environment.yml"]
    subprocess.run(["cmake", *settings, "-P", ROOT / "cmake/relocatable/make.cmake"], check=True)
    return stage.rename(stage.with_name("déjà moved"))


@pytest.fixture
def scoria(prefix, tmp_path):
    """Through a link, as from /usr/local/bin."""
    (tmp_path / "scoria").symlink_to(prefix / "bin/scoria")
    return Program(tmp_path / "scoria", tmp_path / "home")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_model.write(tmp_path_factory.mktemp("tiny"), tiny_model.files())


def test_it_downloads_and_answers_with_its_own_libraries(scoria, prefix):
    with MockHub() as hub:
        hub.publish(tiny_model.files())
        variables = {"HF_ENDPOINT": hub.url, "LD_DEBUG": "libs", "VK_LOADER_DRIVERS_DISABLE": "*"}
        result = scoria.run("generate", "--model", "acme/tiny", "-m", 8, env=variables)
    assert re.fullmatch(r"[a-z]{8}\n", result.stdout), result.stderr[-1000:]
    loaded = {Path(path).resolve() for path in re.findall("calling init: (/.*)", result.stderr)}
    own = {path.name for path in loaded if path.is_relative_to(prefix)}
    assert {"libcurl.so.4", "libcrypto.so.3", "libvulkan.so.1", "libstdc++.so.6"} <= own
    assert not [path for path in loaded if path.is_relative_to(TOOLCHAIN) or path.is_relative_to(ROOT)]


def test_no_file_remembers_the_toolchain(prefix):
    files = [path for path in prefix.rglob("*") if path.is_file()]
    assert [path.name for path in files if bytes(TOOLCHAIN) in path.read_bytes()] == []


def test_other_programs_meet_none_of_its_libraries(prefix):
    assert [path.name for path in prefix.glob("lib/*.so*")] == ["libscoria.so"]


def test_its_loader_finds_a_vulkan_driver(scoria):
    devices = scoria.json("devices", env={"VK_ADD_DRIVER_FILES": TOOLCHAIN / "share/vulkan/icd.d"})
    assert any(device["id"].startswith("vulkan") for device in devices)


@pytest.mark.parametrize("name", ["xterm-256color", "xterm-kitty"])
def test_chat_knows_the_terminal(scoria, tiny, name):
    with Terminal(scoria, "chat", "--model", tiny, "--device", "cpu", env={"TERM": name}) as terminal:
        assert "dumb terminal" not in terminal.expect("(.*)>> ")[0]


def test_every_package_comes_with_its_licence(prefix):
    folder = prefix / "share/doc/scoria/third-party"
    listed = set(re.findall(r"^\| ([a-z]\S*) \|", (folder / "README.md").read_text(), re.MULTILINE))
    assert {"cli11", "libboost-headers", "nlohmann_json", "openssl", "libstdcxx", "ca-certificates"} <= listed
    assert not {"gtest", "cmake", "mesa-lavapipe"} & listed
    assert all(any((folder / name).iterdir()) for name in listed)


def test_the_unit_is_valid(prefix, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed")
    text = (prefix / "lib/systemd/system/scoria.service").read_text()
    (tmp_path / "scoria.service").write_text(
        text.replace("ExecStart=scoria", f'ExecStart="{prefix}/bin/scoria"')
    )
    result = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "scoria.service"], capture_output=True, text=True
    )
    assert "scoria.service" not in result.stdout + result.stderr


def test_the_example_answers_through_the_shared_library(build, tiny, scoria):
    answers = Program(build / "examples/ask", tiny).output(tiny, "one", "two")
    alone = (
        scoria.output("generate", "--model", tiny, "-m", 64, "-p", question) for question in ("one", "two")
    )
    assert answers == "".join(alone)

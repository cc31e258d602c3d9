import json

import pytest
from vision import tiny_towers


@pytest.fixture(scope="module")
def on_tower(tmp_path_factory):
    folder = tiny_towers.write_settings("qwen3_5", tmp_path_factory.mktemp("tower"))
    return ["--model", folder, "--random-weights", "--device", "cpu", "--threads", 1, "-m", 6]


@pytest.fixture
def photo(tmp_path):
    path = tmp_path / "photo.jpg"
    tiny_towers.picture(192, 128).save(path)
    return path


def test_generate_takes_several_images_within_a_limit(scoria, on_tower, photo):
    assert scoria.json("generate", *on_tower)["image_tokens"] == 0
    assert (
        scoria.json("generate", *on_tower, "--image", photo, photo, "--image", photo)["image_tokens"]
        == 3 * 24
    )
    assert scoria.json("generate", *on_tower, "--image", photo, "--max-image-tokens", 6)["image_tokens"] == 6


def test_chat_keeps_the_first_messages_image_and_reads_it_once(scoria, on_tower, photo):
    result = scoria.output(
        "chat", *on_tower, "--image", photo, "--json", input=b"what is this? " * 5 + b"\nwhy?\n"
    )
    first, second = json.loads(result)
    assert first["image_tokens"] == second["image_tokens"] == 24
    assert second["cached_tokens"] >= 64


def test_images_that_cannot_be_used(scoria, on_tower, on_tiny, photo):
    assert "absent.png" in scoria.error("generate", *on_tower, "--image", "absent.png")
    assert "no vision tower" in scoria.error("generate", *on_tiny, "--image", photo, status=2)
    assert "no vision tower" in scoria.error("generate", *on_tower, "--image", photo, "--no-vision", status=2)
    for command in ["generate", "chat"]:
        assert "--image" in scoria.error(
            command, *on_tower, "--image", photo, "--ignore-chat-template", status=2
        )
    photo.write_bytes(photo.read_bytes()[:20])
    assert "image 1" in scoria.error("generate", *on_tower, "--image", photo, status=2)

"""What a download leaves in the cache, and how that is used, listed, removed and shared."""

import os
import subprocess
from pathlib import Path

import pytest
from hub.mock_hub import MODEL, etag_of
from support import tiny_model

GENERATE = ["generate", "--device", "cpu", "-m", 8, "--model"]
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def content_of(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def layout_of(repository):
    files = [path for part in ("blobs", "refs", "snapshots") for path in (repository / part).rglob("*")]
    return {
        str(path.relative_to(repository)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in files
        if not path.is_dir()
    }


@pytest.mark.parametrize("redirects", [True, False], ids=["hub", "mirror"])
def test_pull_writes_the_layout_that_huggingface_hub_writes(scoria, hub, repository, tmp_path, redirects):
    from huggingface_hub import snapshot_download

    hub.redirects = redirects
    assert scoria.output("pull", MODEL) == f"{repository}/snapshots/{hub.refs['main']}\n"
    snapshot_download(MODEL, cache_dir=tmp_path / "theirs", endpoint=hub.url, token=False)
    assert layout_of(repository) == layout_of(tmp_path / "theirs" / repository.name)


def test_huggingface_hub_uses_our_download(scoria, hub, cache):
    from huggingface_hub import scan_cache_dir, snapshot_download

    folder = scoria.json("pull", MODEL)["path"]
    scan = scan_cache_dir(cache)
    assert ([repo.repo_id for repo in scan.repos], scan.warnings) == ([MODEL], [])
    assert snapshot_download(MODEL, cache_dir=cache, local_files_only=True) == folder
    assert snapshot_download(MODEL, cache_dir=cache, endpoint=hub.url, token=False) == folder
    assert len(hub.downloads("model.safetensors")) == 1


def test_we_use_and_complete_the_download_of_huggingface_hub(scoria, hub, cache):
    from huggingface_hub import snapshot_download

    snapshot_download(MODEL, cache_dir=cache, endpoint=hub.url, token=False, ignore_patterns="tokenizer.json")
    assert "not complete" in scoria.error(*GENERATE, MODEL, env=OFFLINE)
    assert scoria.output(*GENERATE, MODEL)
    assert len(hub.downloads("model.safetensors")) == 1


def test_a_cached_model_needs_no_network(scoria, hub, published, tmp_path):
    expected = scoria.output(*GENERATE, tiny_model.write(tmp_path / "local", published))
    assert scoria.output(*GENERATE, MODEL) == expected
    hub.requests.clear()
    for model in (MODEL, f"{MODEL}@main", f"{MODEL}@{hub.refs['main']}"):
        assert scoria.output(*GENERATE, model) == expected
    assert hub.requests == []


def test_the_program_starts_without_the_download_libraries(scoria):
    libraries = subprocess.run(["ldd", scoria.path], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in libraries and "libcurl" not in libraries and "libcrypto" not in libraries


def test_offline_mode_asks_nothing(scoria, hub):
    assert "not in the cache, and HF_HUB_OFFLINE" in scoria.error(*GENERATE, MODEL, env=OFFLINE)
    assert "HF_HUB_OFFLINE" in scoria.error("pull", MODEL, env={"HF_HUB_OFFLINE": "True"})
    assert hub.requests == []


def test_a_folder_wins_over_an_id(scoria, hub, published, tmp_path):
    tiny_model.write(tmp_path / MODEL, published)
    assert scoria.output(*GENERATE, MODEL, cwd=tmp_path)
    assert hub.requests == []


def test_only_needed_files_are_downloaded(scoria, hub):
    needed = tiny_model.files(shards=2) | {"chat_template.jinja": b"x", "generation_config.json": b"{}"}
    others = ["README.md", "model.bin", "consolidated.safetensors", "model.safetensors", "onnx/config.json"]
    hub.publish(needed | dict.fromkeys(others, b"unwanted"))
    assert content_of(scoria.json("pull", MODEL)["path"]) == needed


def test_a_stale_index_gives_way_to_the_shards_that_exist(scoria, hub, published):
    index = "model.safetensors.index.json"
    files = published | {index: tiny_model.files(shards=3)[index]}
    hub.publish(files)
    assert content_of(scoria.json("pull", MODEL)["path"]) == files
    assert scoria.json("list")[0]["complete"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"config.json": tiny_model.encoded(tiny_model.CONFIG | {"model_type": "bert"})}, "bert"),
        ({"config.json": None}, "no config.json"),
        ({"tokenizer.json": None}, "no tokenizer.json"),
        ({"model-00002-of-00002.safetensors": None}, "no whole set of .safetensors"),
    ],
)
def test_an_unusable_model_is_refused_before_its_weights_move(scoria, hub, change, cause):
    hub.publish({name: data for name, data in (tiny_model.files(shards=2) | change).items() if data})
    assert cause in scoria.error("pull", MODEL)
    assert not [seen for seen in hub.requests if seen.path.endswith(".safetensors")]


def test_inspect_and_random_weights_leave_the_weights_on_the_hub(scoria, hub):
    assert scoria.json("inspect", MODEL)["from_config"]
    scoria.output(*GENERATE, MODEL, "--random-weights")
    assert hub.downloads("model.safetensors") == []
    assert not scoria.json("list")[0]["complete"]
    scoria.output(*GENERATE, MODEL)
    assert not scoria.json("inspect", MODEL)["from_config"]


def test_only_pull_updates_and_a_failed_update_keeps_the_old_revision(scoria, hub):
    old = scoria.output(*GENERATE, MODEL)
    hub.publish(tiny_model.files(seed=1))
    hub.faults["model.safetensors"] = ["corrupt"]
    scoria.error("pull", MODEL)
    assert scoria.output(*GENERATE, MODEL) == old
    scoria.output("pull", MODEL)
    assert scoria.output(*GENERATE, MODEL) != old
    assert len(hub.downloads("tokenizer.json")) == 1


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda blob: blob.write_bytes(b"short")], ids=["gone", "short"]
)
def test_pull_mends_a_damaged_blob(scoria, published, repository, damage):
    scoria.output("pull", MODEL)
    damage(repository / "blobs" / etag_of("model.safetensors", published["model.safetensors"]))
    assert content_of(scoria.json("pull", MODEL)["path"]) == published


def test_list_and_rm(scoria, hub, cache, published):
    assert (scoria.json("list"), scoria.output("list")) == ([], "")
    branch = hub.publish(tiny_model.files(seed=1), ref="refs/pr/1")
    main = scoria.json("pull", MODEL)
    scoria.output("pull", f"{MODEL}@refs/pr/1")
    (cache / "datasets--acme--text").mkdir()
    size = sum(map(len, published.values()))
    listed = {
        model["id"]: (model["commit"], model["bytes"], model["complete"]) for model in scoria.json("list")
    }
    assert listed == {MODEL: (main["commit"], size, True), f"{MODEL}@refs/pr/1": (branch, size, True)}
    assert f"{MODEL}@refs/pr/1  {branch[:7]}" in scoria.output("list")

    freed = scoria.json("rm", f"{MODEL}@refs/pr/1")["freed_bytes"]
    assert freed == len(published["model.safetensors"]) + len(branch)
    assert content_of(main["path"]) == published
    assert "not in the cache" in scoria.error("rm", f"{MODEL}@{branch}")
    assert "Removed" in scoria.output("rm", MODEL)
    assert sorted(path.name for path in cache.rglob("*")) == [".locks", "datasets--acme--text"]
    assert "not in the cache" in scoria.error("rm", MODEL)


def test_where_the_cache_is(scoria, tmp_path):
    for variables, folder in [
        ({"HF_HUB_CACHE": tmp_path / "a"}, "a"),
        ({"HF_HOME": "~/b", "HOME": tmp_path}, "b/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": tmp_path / "c"}, "c/huggingface/hub"),
        ({"HF_HOME": "", "XDG_CACHE_HOME": "", "HOME": tmp_path}, ".cache/huggingface/hub"),
    ]:
        assert Path(scoria.json("pull", MODEL, env=variables)["path"]).parents[2] == tmp_path / folder


def test_a_cache_that_cannot_be_made(scoria, tmp_path):
    (tmp_path / "file").touch()
    assert "HF_HOME" in scoria.error("pull", MODEL, env={"HF_HOME": tmp_path / "file"})

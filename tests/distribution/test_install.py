"""./dev package, install and bundle, and their results without the checkout or its environment."""

import os
import re
import shutil
import subprocess

import pytest
from support import tiny_model
from support.checkout import clone_working_tree, dev
from upgrades.git import ROOT

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
UNSHARE = ["unshare", "--mount", "--map-root-user"]
# Covers the folders that come before `--` with empty ones, for the command after it alone.
HIDE = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    return clone_working_tree(tmp_path_factory.mktemp("source"))


@pytest.fixture
def elsewhere(clone, tmp_path):
    """Runs a command as on another machine, and returns its output."""
    if subprocess.run([*UNSHARE, "true"]).returncode != 0:
        pytest.skip("mount namespaces are not allowed")
    network = re.compile(r"HF_ENDPOINT|HF_HUB_DOWNLOAD_TIMEOUT|.*_proxy", re.IGNORECASE)
    variables = {name: value for name, value in os.environ.items() if network.fullmatch(name)}
    variables |= {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}

    def run(*command, text=""):
        hidden = [(ROOT / ".env").resolve(), ROOT, clone.parent]
        command = [*UNSHARE, "sh", "-c", HIDE, "-", *hidden, "--", *command]
        result = subprocess.run(
            command, env=variables, cwd=tmp_path, input=text, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    for path in (clone, ROOT / "dev", (ROOT / ".env/toolchain").resolve()):
        run("test", "!", "-e", path)
    return run


def succeed(root, *arguments):
    result = dev(root, *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.usefixtures("real_model")
def test_the_archive_downloads_a_model_and_chats(clone, elsewhere, tmp_path):
    archive = shutil.copy(succeed(clone, "package").strip(), tmp_path)
    elsewhere("tar", "-xzf", archive)
    program = archive.removesuffix(".tar.gz") + "/bin/scoria"
    assert elsewhere(program, "--version").split()[1] in archive
    assert "Paris" in elsewhere(program, "chat", "--model", MODEL, "-m", "16", text=QUESTION + "\n")
    assert MODEL in elsewhere(program, "list")


@pytest.mark.usefixtures("real_model")
def test_an_install_downloads_a_model_and_chats(clone, elsewhere, tmp_path):
    prefix = tmp_path / "préfixe one"
    (prefix / "lib/scoria").mkdir(parents=True)
    (prefix / "lib/scoria/libstale.so.1").touch()
    (prefix / "lib/another").touch()
    succeed(clone, "install", prefix)
    assert (prefix / "lib/another").exists() and not (prefix / "lib/scoria/libstale.so.1").exists()
    assert "Paris" in elsewhere(
        prefix / "bin/scoria", "chat", "--model", MODEL, "-m", "16", text=QUESTION + "\n"
    )


def test_an_outside_project_builds_the_example(clone, elsewhere, real_model, tmp_path):
    if not all(shutil.which(name, path="/usr/bin") for name in ("cmake", "make", "g++")):
        pytest.skip("the system has no compiler of its own")
    succeed(clone, "install", tmp_path / "first")
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    shutil.copytree(prefix / "share/doc/scoria/examples", tmp_path / "project")
    elsewhere("cmake", "-S", "project", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    elsewhere("cmake", "--build", "build")
    assert "Paris" in elsewhere("build/ask", real_model, QUESTION)
    # An exception crosses from the library into the program.
    assert "absent" in elsewhere("sh", "-c", "build/ask absent why 2>&1; [ $? = 1 ]")


def test_the_bundle_is_small_and_runs(clone, elsewhere, tmp_path):
    succeed(clone, "bundle")
    bundle = shutil.copytree(clone / ".bundle", tmp_path / "bundle")
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 35e6
    assert not list(bundle.rglob("libcurl*"))
    for name in ("engine_test", "vulkan_test"):
        assert elsewhere(bundle / "tests" / name, "--gtest_list_tests")
    model = tiny_model.write(tmp_path / "tiny", tiny_model.files())
    assert re.fullmatch(
        r"[a-z]{4}\n", elsewhere(bundle / "bin/scoria", "generate", "--model", model, "-m", "4")
    )

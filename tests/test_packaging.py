"""The wheel, built by way of the sdist, and a git URL work away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FILES = ("pyproject.toml", "README.md", "LICENSE")
FOLDERS = ("tilefoundry", "jit", "cuda_runtime")


def python(*arguments, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=inherited | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with a copy, because a build leaves files beside its source and reuses them."""
    pytest.importorskip("build")
    source = tmp_path_factory.mktemp("source")
    for name in FILES:
        shutil.copy(ROOT / name, source)
    for name in FOLDERS:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=ignore)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "source"]):
        subprocess.run(["git", *command], cwd=source, check=True, capture_output=True)
    return source


@pytest.fixture(scope="module")
def wheel(source):
    python("-m", "build", "--no-isolation", cwd=source)
    (built,) = source.glob("dist/*.whl")
    return built


def test_the_wheel_has_one_top_level_name(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    tops = {name.partition("/")[0] for name in names}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"tilefoundry"}
    assert "tilefoundry/py.typed" in names


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_quickstart_runs_and_compiles_once(origin, wheel, source, tmp_path):
    site, package = tmp_path / "site", wheel if origin == "wheel" else f"git+{source.as_uri()}"
    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    python("-m", "pip", "install", *offline, "--target", site, package, cwd=tmp_path)
    shutil.copy(ROOT / "examples" / "quickstart.py", tmp_path)
    for name in ("jit.py", "cuda_runtime.py"):
        (tmp_path / name).write_text("raise ImportError('a file of the user shadows ours')")

    def run(*arguments):
        cache = str(tmp_path / "cache")
        return python(*arguments, cwd=tmp_path, PYTHONPATH=str(site), TILEFOUNDRY_CACHE_DIR=cache)

    assert run("-c", "import tilefoundry._jit as j; print(j.__file__)").startswith(str(site))
    first, second = run("quickstart.py"), run("quickstart.py")
    assert "matches NumPy" in first
    assert re.search(r"cache: [1-9]\d* compiled, 0 loaded", first)
    assert "matches NumPy" in second
    assert re.search(r"cache: 0 compiled, [1-9]\d* loaded", second)

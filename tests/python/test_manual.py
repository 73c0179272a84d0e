"""Runs the examples of docs/cli.md, docs/python.md and docs/cpp.md."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def examples(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    return "\n".join(blocks)


def shell(script, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.check_output(["bash", "-ec", script], text=True, env=environment)


@pytest.fixture(autouse=True)
def like_the_repository(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


def test_the_commands(build_folder):
    printed = shell(examples("cli.md", "sh"), PATH=f"{build_folder / 'bin'}:{os.environ['PATH']}")
    assert "0 1 2 3 4 5 6 7 8 9" in printed


def test_the_python_examples(capsys):
    exec(examples("python.md", "python"), {})
    assert "[<image: float32[batch, 1, 8, 8]>]" in capsys.readouterr().out


def test_the_cpp_example_against_an_installed_library(build_folder):
    Path("CMakeLists.txt").write_text(examples("cpp.md", "cmake"))
    Path("example.cc").write_text(examples("cpp.md", "cpp"))
    script = """
        cmake --install "$BUILD" --prefix installed
        installed/bin/camshaft --version
        cmake -B build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/installed"
        cmake --build build
        build/example
        """
    assert shell(script, BUILD=build_folder).endswith("\n1 1 1 1\n")

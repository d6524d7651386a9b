"""The installed wheel, and what the other ways to install rely on."""

import json
import os
import sys
from importlib import metadata
from pathlib import Path

from support import DIGITS, ROOT, SEVEN, run

import vitric


def test_the_wheel_is_abi3_typed_and_needs_only_numpy() -> None:
    wheel = metadata.distribution("vitric")
    assert "-abi3-" in (wheel.read_text("WHEEL") or "")
    assert [need for need in wheel.requires or [] if "extra" not in need] == ["numpy>=2.1"]
    assert {"py.typed", "_native.pyi"} <= {file.name for file in wheel.files or []}
    assert wheel.version == vitric.__version__


def test_the_wheel_holds_the_command(tmp_path: Path) -> None:
    command = Path(sys.executable).with_name("vitric")
    assert "digit: i64[1] = [7]" in run(command, "run", DIGITS, "--input", SEVEN, cwd=tmp_path)
    assert "absent.pt2" in run(command, "run", "absent.pt2", cwd=tmp_path, status=1)
    assert "Usage: vitric" in run(command, "walk", status=2)


def test_cargo_install_finds_one_binary() -> None:
    # With --git it searches every folder that is not hidden, in the workspace or not.
    programs = set()
    for folder, inner, files in os.walk(ROOT):
        inner[:] = [name for name in inner if not name.startswith(".") and name != "target"]
        if "Cargo.toml" in files:
            listing = json.loads(run("cargo", "metadata", "--quiet", "--no-deps", "--format-version=1", cwd=folder))
            programs |= {it["src_path"] for own in listing["packages"] for it in own["targets"] if "bin" in it["kind"]}
    assert [Path(program).parent.parent.name for program in programs] == ["vitric-cli"]


def test_the_ray_example_on_a_local_cluster(tmp_path: Path) -> None:
    # Without this file Ray asks the clouds' metadata servers where it runs, even with its statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    loopback_only = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    example = ROOT / "examples/ray_data/classify_many.py"
    printed = run(sys.executable, example, "--pictures", "2001", cwd=tmp_path, env=os.environ | loopback_only)
    assert "digit 1: 1000 pictures\n" in printed and "digit 7: 1001 pictures\n" in printed

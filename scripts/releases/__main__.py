"""Builds an archive and a wheel for each target that this machine can reach, with their checksums."""

import argparse
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from .archive import COMPLETIONS, ROOT, cargo, notices, pack, write_checksums
from .targets import GLIBC, TARGETS, Target, Toolchain, Unreachable, host, toolchain_for

BUILDS = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
MOST_BYTES = {"command": 25_000_000, "wheel": 12_000_000}


def run(toolchain: Toolchain, *words: str | Path) -> None:
    subprocess.run(
        [*words, "--release", "--locked", "--target", toolchain.triple],
        cwd=ROOT,
        env=os.environ | toolchain.environment,
        check=True,
    )


def check_size(kind: str, file: Path) -> None:
    print(f"{file.name}: {file.stat().st_size / 1e6:.1f} MB")
    if file.stat().st_size >= MOST_BYTES[kind]:
        sys.exit(f"{file} is too large: the limit for a {kind} is {MOST_BYTES[kind] / 1e6:.0f} MB")


def build(target: Target, toolchain: Toolchain, output: Path) -> Path:
    """Writes the wheel, and gives the folder of the command and the library."""
    run(toolchain, "cargo", "build", "--package", "vitric-cli", "--package", "vitric-ffi")
    built = BUILDS / toolchain.triple / "release"
    check_size("command", built / target.command)
    if target.has_wheel:
        policy = ("--compatibility", f"manylinux_{GLIBC.replace('.', '_')}") if "linux" in target.name else ()
        run(toolchain, "maturin", "build", "--out", output, *policy)
        check_size("wheel", max(output.glob("*.whl"), key=lambda wheel: wheel.stat().st_mtime))
    return built


def completions(built: dict[str, Path]) -> dict[str, bytes]:
    """From the command that was built for this machine or, without one, from a development build."""
    own = [built[name] / TARGETS[name].command for name in built if TARGETS[name].triple == host()]

    def script(shell: str) -> bytes:
        if own:
            return subprocess.run([own[0], "completions", shell], check=True, stdout=subprocess.PIPE).stdout
        return cargo("run", "--quiet", "--locked", "--bin", "vitric", "completions", shell).encode()

    return {shell: script(shell) for shell in COMPLETIONS}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/release", description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"only these of {', '.join(TARGETS)}")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", metavar="DIR", help="the default is dist/")
    options = parser.parse_args()
    if unknown := [name for name in options.targets if name not in TARGETS]:
        parser.error(f"there is no target {unknown[0]}, only {', '.join(TARGETS)}")
    # Both may be relative to this folder, and Cargo runs in another.
    output, os.environ["CARGO_TARGET_DIR"] = options.output.resolve(), str(BUILDS)
    output.mkdir(parents=True, exist_ok=True)

    toolchains = {}
    for name in options.targets or TARGETS:
        try:
            toolchains[name] = toolchain_for(TARGETS[name], BUILDS / "linkers")
        except Unreachable as cause:
            if options.targets:
                sys.exit(f"cannot build for {name}: {cause}")
            print(f"{name} is left out: {cause}")
    # The wheel takes this file from the root, as pyproject.toml says.
    (ROOT / "LICENSE-THIRD-PARTY").write_text(licences := notices(), "utf-8")
    try:
        built = {name: build(TARGETS[name], toolchain, output) for name, toolchain in toolchains.items()}
    except subprocess.CalledProcessError as failure:
        sys.exit(f"{failure.cmd[0]} failed for {failure.cmd[-1]}; its messages are above")
    finally:
        (ROOT / "LICENSE-THIRD-PARTY").unlink()

    version = tomllib.loads((ROOT / "Cargo.toml").read_text("utf-8"))["workspace"]["package"]["version"]
    scripts = completions(built)
    for name, folder in built.items():
        print(f"wrote {pack(TARGETS[name], folder, scripts, licences, output / f'vitric-{version}-{name}')}")
    write_checksums(output)


if __name__ == "__main__":
    main()

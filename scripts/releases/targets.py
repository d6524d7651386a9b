"""The systems that vitric is released for, and how this machine builds for each."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

GLIBC = "2.28"
MACOS = "11.0"
ANDROID_API = 28
# Zig takes the list of a DLL's exports only as a plain argument, and would otherwise export everything.
ZIG_LINKER = """#!/bin/sh
for word; do
    shift
    case $word in -Wl,*.def) word=${{word#-Wl,}} ;; esac
    set -- "$@" "$word"
done
exec {program} zig cc -- -target {system} "$@"
"""


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    """Rust's name for it, where it is built with the system's own tools."""
    command: str
    library: str
    has_wheel: bool = True


TARGETS = {
    target.name: target
    for target in (
        Target("linux-x86_64", "x86_64-unknown-linux-gnu", "vitric", "libvitric.so"),
        Target("linux-arm64", "aarch64-unknown-linux-gnu", "vitric", "libvitric.so"),
        Target("windows-x86_64", "x86_64-pc-windows-msvc", "vitric.exe", "vitric.dll"),
        Target("macos-arm64", "aarch64-apple-darwin", "vitric", "libvitric.dylib"),
        Target("android-arm64", "aarch64-linux-android", "vitric", "libvitric.so", has_wheel=False),
    )
}


class Unreachable(Exception):
    """This machine lacks something for a target. The message says what."""


@dataclass
class Toolchain:
    triple: str
    environment: dict[str, str] = field(default_factory=dict)

    def set(self, setting: str, value: str) -> None:
        self.environment[f"CARGO_TARGET_{self.triple.upper().replace('-', '_')}_{setting}"] = value


def rustc(*arguments: str) -> str:
    return subprocess.run(["rustc", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def host() -> str:
    return rustc("--print", "host-tuple")


def _link_with_zig(toolchain: Toolchain, system: str, folder: Path) -> None:
    """Zig has the C libraries of other systems, and of old glibcs. cargo-zigbuild translates rustc's arguments."""
    if os.name == "nt":
        raise Unreachable("other systems are built on Linux or macOS")
    linker = folder / f"zig-{system}"
    folder.mkdir(parents=True, exist_ok=True)
    program = shlex.quote(shutil.which("cargo-zigbuild") or "cargo-zigbuild")
    linker.write_text(ZIG_LINKER.format(program=program, system=system))
    linker.chmod(0o755)
    toolchain.set("LINKER", str(linker))


def _android_linker() -> str:
    kit = os.environ.get("ANDROID_NDK_HOME")
    found = kit and next(
        Path(kit).glob(f"toolchains/llvm/prebuilt/*/bin/aarch64-linux-android{ANDROID_API}-clang"), None
    )
    if not found:
        raise Unreachable("only Android's NDK has its C library; install that, and set ANDROID_NDK_HOME")
    return str(found)


def _find_standard_library(toolchain: Toolchain) -> None:
    """Where it is not installed but its source is, Cargo builds it, which is not yet a stable feature."""
    if any(Path(rustc("--print", "target-libdir", "--target", toolchain.triple)).glob("libstd-*.rlib")):
        return
    if not Path(rustc("--print", "sysroot"), "lib/rustlib/src/rust/library").is_dir():
        raise Unreachable(f"Rust's standard library for it is missing; run `rustup target add {toolchain.triple}`")
    toolchain.environment |= {"RUSTC_BOOTSTRAP": "1", "CARGO_UNSTABLE_BUILD_STD": "std,panic_unwind"}


def toolchain_for(target: Target, scratch: Path) -> Toolchain:
    toolchain = Toolchain(target.triple)
    match target.name.split("-")[0]:
        case "linux":
            _link_with_zig(toolchain, f"{target.triple.split('-')[0]}-linux-gnu.{GLIBC}", scratch)
        case "windows" if host() == target.triple:
            # So that users need no Visual C++ runtime.
            toolchain.set("RUSTFLAGS", "-C target-feature=+crt-static")
        case "windows":
            toolchain = Toolchain("x86_64-pc-windows-gnullvm")
            _link_with_zig(toolchain, "x86_64-windows-gnu", scratch)
        case "macos":
            toolchain.environment["MACOSX_DEPLOYMENT_TARGET"] = MACOS
            if not host().endswith("darwin"):
                _link_with_zig(toolchain, f"aarch64-macos.{MACOS}-none", scratch)
        case _:
            toolchain.set("LINKER", _android_linker())
    _find_standard_library(toolchain)
    return toolchain

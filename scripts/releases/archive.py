"""What an archive holds besides the programs, and the checksums of a release."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

from .targets import Target

ROOT = Path(__file__).resolve().parents[2]
COMPLETIONS = {"bash": "vitric.bash", "zsh": "_vitric", "fish": "vitric.fish", "powershell": "_vitric.ps1"}
LICENCE_FILES = ("LICENSE", "LICENCE", "COPYING", "NOTICE", "UNLICENSE")


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments], cwd=ROOT, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def notices() -> str:
    """The licences of the crates that are linked in, each text once."""
    listed = cargo("tree", "--locked", "--workspace", "--target=all", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in listed.splitlines()}
    crates, users = [], defaultdict(list)
    for package in json.loads(cargo("metadata", "--locked", "--format-version=1"))["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in linked:
            name = f"{package['name']} {package['version']}"
            crates.append(f"{name} ({package['license']}): https://crates.io/crates/{package['name']}")
            for file in sorted(Path(package["manifest_path"]).parent.iterdir()):
                if file.is_file() and file.name.upper().startswith(LICENCE_FILES):
                    users[file.read_text("utf-8", "replace").strip()].append(name)
    texts = [f"---- {', '.join(names)}\n\n{text}" for text, names in users.items()]
    return (
        "\n\n".join(["vitric contains these crates, unchanged. Their sources are at:", "\n".join(crates), *texts])
        + "\n"
    )


def pack(target: Target, built: Path, completions: dict[str, bytes], licences: str, stem: Path) -> Path:
    """Writes `stem` with the system's usual extension. It holds one folder of that name."""
    files = {
        f"bin/{target.command}": built / target.command,
        f"lib/{target.library}": built / target.library,
        "include/vitric.h": ROOT / "bindings/c/include/vitric.h",
        **{f"lib/{file.name}": file for file in built.glob("*vitric.dll.[al]*")},
        **{name: ROOT / name for name in ("README.md", "LICENSE-APACHE", "LICENSE-MIT")},
    }
    texts = {f"completions/{COMPLETIONS[shell]}": script for shell, script in completions.items()}
    texts["LICENSE-THIRD-PARTY"] = licences.encode()
    with tempfile.TemporaryDirectory(dir=stem.parent) as scratch:
        folder = Path(scratch, stem.name)
        for name in (*files, *texts):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if name in files:
                shutil.copy(files[name], folder / name)
            else:
                (folder / name).write_bytes(texts[name])
        made = Path(
            shutil.make_archive(str(folder), "zip" if "windows" in target.name else "gztar", scratch, stem.name)
        )
        return made.replace(stem.parent / made.name)


def write_checksums(folder: Path) -> None:
    """As `sha256sum --check` reads them."""
    files = sorted(file for file in folder.glob("vitric-*") if file.is_file())
    lines = (f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files)
    (folder / "SHA256SUMS").write_bytes("".join(lines).encode())

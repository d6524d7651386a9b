"""Checks a build of the command on what differs between systems: paths, replacing files, the cache and threads.

    python scripts/smoke.py target/release/vitric
    python scripts/smoke.py --vulkan wine dist/vitric.exe

The words are the command, with any emulator before it. It needs only Python.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

DIGITS = Path(__file__).resolve().parents[1] / "examples/digits"
SEVEN = "digit: i64[1] = [7]"
FOLDER = "größe 模型 (1)"


def check(command: list[str], scratch: Path, devices: list[str], shard: str) -> None:
    def expect(text: str, *words: str, status: int = 0) -> None:
        environment = os.environ | {"VITRIC_CACHE_DIR": f"{FOLDER}/cache"}
        done = subprocess.run([*command, *words], cwd=scratch, env=environment, capture_output=True, timeout=1800)
        printed = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode != status or text not in printed:
            sys.exit(
                f"`{' '.join(words)}` should give {text!r} and status {status}, but gave {done.returncode}:\n{printed}"
            )
        print(f"ok: {' '.join(words)}".encode("ascii", "backslashreplace").decode(), flush=True)

    shutil.copytree(DIGITS, scratch / FOLDER)
    model, compiled, seven = (f"{FOLDER}/{name}" for name in ("digits.pt2", "Ziffern ü.vitric", "seven.npy"))
    for _ in range(2):
        expect("", "compile", model, "-o", compiled)
        expect("", "run", compiled, "--input", seven, "--device", "cpu", "--output-dir", f"{FOLDER}/out ß")
    expect("", "compile", model, "-o", f"{FOLDER}/../{FOLDER}/digits.pt2", status=1)
    expect(FOLDER, "run", f"{FOLDER}/absent.pt2", status=1)
    if left := [file.name for file in (scratch / FOLDER).rglob(".vitric-*")]:
        sys.exit(f"temporary files were left behind: {left}")
    for device in devices:
        for options in (["--threads", "1"], ["--threads", "5", "--map"]):
            expect(SEVEN, "run", compiled, "--input", seven, "--device", device, *options)
        expect("", "check", model, "--input", seven, "--device", device)
        expect("", "ops", "test", "--quick", "--shard", shard, "--device", device)
    if "vulkan" in devices and not any(file.is_file() for file in (scratch / FOLDER / "cache").rglob("*")):
        sys.exit("no pipeline was cached")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--vulkan", action="store_true", help="also on the best Vulkan device")
    parser.add_argument("--shard", default="1/20", metavar="I/N", help="the sample of `ops test`")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    if not options.command:
        parser.error("give the command to check")
    # It runs in another folder.
    command = [os.path.abspath(word) if os.path.dirname(word) else word for word in options.command]
    with tempfile.TemporaryDirectory() as scratch:
        check(command, Path(scratch), ["cpu", "vulkan"] if options.vulkan else ["cpu"], options.shard)


if __name__ == "__main__":
    main()

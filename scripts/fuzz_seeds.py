"""Fills .fuzz/corpus/ with seeds, made of every model file under some folders.

python scripts/fuzz_seeds.py target/debug/vitric crates examples [FOLDER...]
"""

import hashlib
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

CORPUS = Path(__file__).resolve().parents[1] / ".fuzz/corpus"
MOST_BYTES = 1 << 15
# The program and the two lists of tensors, which the target puts into an archive of its own.
PT2_PARTS = (r"/models/[^/]*\.json$", r"_weights_config\.json$", r"_constants_config\.json$")


def add(target: str, *parts: bytes) -> None:
    seed = b"\0".join(parts)
    if len(seed) <= MOST_BYTES:
        (CORPUS / target).mkdir(parents=True, exist_ok=True)
        (CORPUS / target / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def add_file(path: Path) -> None:
    data = path.read_bytes()
    add({".json": "tosa"}.get(path.suffix, path.suffix[1:]), data)
    if path.suffix == ".pt2":
        with zipfile.ZipFile(path) as archive:
            parts = [archive.read(name) for part in PT2_PARTS for name in archive.namelist() if re.search(part, name)]
        # Changes to what the reader skips would teach the fuzzer nothing.
        skipped = rb'"(stack_trace|from_node|source_fn_stack|torch_fn)": "(\\.|[^"\\])*"'
        add("pt2", *(re.sub(skipped, b'"":0', part) for part in parts))
    if path.suffix == ".vitric":
        extents = [struct.unpack_from("<QQ", data, 48 + 32 * section) for section in range(3)]
        add("vitric", *(data[start : start + length] for start, length in extents))


def main(vitric: str, folders: list[str]) -> None:
    files = [path for folder in folders for path in sorted(Path(folder).rglob("*"))]
    with tempfile.TemporaryDirectory() as scratch:
        for path in files:
            if path.suffix not in (".pt2", ".onnx", ".mlir", ".tosa", ".vitric") or path.stat().st_size > 1 << 20:
                continue
            add_file(path)
            for command, suffix in ("compile --neutral", ".vitric"), ("lower", ".tosa"), ("lower", ".json"):
                made = Path(scratch, "made").with_suffix(suffix)
                done = subprocess.run([vitric, *command.split(), path, "-o", made], capture_output=True, check=False)
                if done.returncode == 0:
                    add_file(made)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])

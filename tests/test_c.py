"""`libvitric` and generated headers, installed and compiled against as a C program would."""

import os
from pathlib import Path
from typing import Any

import pytest
import torch
from support import BUILT, COMMAND, DIGITS, PACKAGE, ROOT, module, run

import vitric

STRICT = ("-Wall", "-Wextra", "-Wpedantic", "-Wcast-qual", "-Wshadow", "-Werror")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("prefix")
    run(ROOT / "scripts/install-c", folder, BUILT)
    return folder


def build(prefix: Path, source: Path, folder: Path, *compiler: str) -> Path:
    # The Vulkan driver's libraries are not for the compiler.
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig"), "LD_LIBRARY_PATH": ""}
    flags = run("pkg-config", "--cflags", "--libs", f"vitric = {vitric.__version__}", env=environment).split()
    program = folder / "program"
    options = (*STRICT, f"-I{folder}", f"-Wl,-rpath,{prefix / 'lib'}", "-o", str(program))
    run(*(compiler or ("cc", "-std=c99")), source, *flags, "-pthread", *options, env=environment)
    return program


def header(model: Path, path: Path, *options: str, status: int = 0) -> str:
    output = path.with_suffix(".vitric")
    return run(*COMMAND, "compile", model, "--device", "cpu", "-o", output, "--header", path, *options, status=status)


VALGRIND = ("valgrind", "--quiet", "--error-exitcode=99", "--leak-check=full")


def test_the_example_is_clean_under_valgrind(prefix: Path, tmp_path: Path) -> None:
    header(DIGITS, tmp_path / "digits.h")
    program = build(prefix, ROOT / "examples/c/classify.c", tmp_path)
    assert run(*VALGRIND, program, tmp_path / "digits.vitric", "cpu").startswith("packed: 1 and 0\ntyped: 1, with")
    assert "absent.pt2" in run(*VALGRIND, program, "absent.pt2", "cpu", status=1)


def test_calls_right_and_wrong(prefix: Path, models: Path, tmp_path: Path) -> None:
    header(models / "add.vitric", tmp_path / "add.h")
    header(models / "add.vitric", tmp_path / "add_half_packed.h", "--unpacked", "1")
    header(models / "count.vitric", tmp_path / "count.h")
    program = build(prefix, ROOT / "tests/calls.c", tmp_path)
    assert run(*VALGRIND, program, "cpu", cwd=tmp_path) == f"vitric {vitric.__version__}\n"
    assert run(program, "vulkan", cwd=tmp_path) == f"vitric {vitric.__version__}\n"


def test_sessions_and_tensors_on_the_device(prefix: Path, tmp_path: Path) -> None:
    program = build(prefix, ROOT / "tests/sessions.c", tmp_path)
    run(*COMMAND, "compile", PACKAGE, "--share-state", "-o", tmp_path / "package.vitric")
    assert run(*VALGRIND, program, "cpu", tmp_path / "package.vitric") == run(program, "vulkan", PACKAGE) == ""


def test_a_registered_operator_and_a_seed(prefix: Path, tmp_path: Path) -> None:
    scale = torch.library.custom_op(
        "own::scale", lambda x, by: x * by, mutates_args=(), schema="(Tensor x, int by) -> Tensor"
    )
    scale.register_fake(lambda x, by: torch.empty_like(x))
    exported = torch.export.export(module(lambda _, x: scale(x, 3) + torch.rand(2)), (torch.ones(2),))
    torch.export.save(exported, tmp_path / "own.pt2")
    program = build(prefix, ROOT / "tests/operators.c", tmp_path)
    assert run(program, "cpu", tmp_path / "own.pt2") == run(program, "vulkan", tmp_path / "own.pt2") == ""


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-xc++")])
@pytest.mark.parametrize(("stem", "entry"), [("1 odd", "model_1_odd_call"), ("vitric", "model_vitric_call")])
def test_any_name_stays_text(prefix: Path, tmp_path: Path, compiler: tuple[str, ...], stem: str, entry: str) -> None:
    names = ["*/ #error", "a\n#error\\", "??/", "a-b", "a_b", "a_b_size0", "größe", "", "int", "\u202e"]

    def forward(_: Any, int: Any, errno: Any, function: Any) -> Any:
        return {name: (int + at).to(errno.dtype) * errno if at else function for at, name in enumerate(names)}

    examples = (torch.ones(2), torch.ones((), dtype=torch.bfloat16), torch.ones(1, dtype=torch.bool))
    model = vitric.compile(module(forward), examples, dynamic_shapes=({0: torch.export.Dim.AUTO}, None, None))
    model.save(tmp_path / "source.vitric")
    header(tmp_path / "source.vitric", tmp_path / f"{stem}.h")
    assert (tmp_path / f"{stem}.h").read_text().isascii()
    source = tmp_path / "main.c"
    source.write_text(f"""
        #include <errno.h>
        #include "{stem}.h"
        #include "{stem}.h"
        int main(void) {{ return {entry}(NULL, NULL, 0, NULL, NULL, NULL) != VITRIC_STATUS_ARGUMENT; }}
    """)
    run(build(prefix, source, tmp_path, *compiler))


def test_too_many_unpacked_inputs_write_nothing(tmp_path: Path) -> None:
    assert "expected at most 1" in header(DIGITS, tmp_path / "digits.h", "--unpacked", "2", status=1)
    assert not list(tmp_path.iterdir())

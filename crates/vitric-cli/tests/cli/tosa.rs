//! TOSA files: their forms, levels, exit statuses and dtypes.

use crate::Folder;

fn folder_with(arguments: &str, operation: &str, result: &str) -> Folder {
    let folder = Folder::new();
    folder.write(
        "model.mlir",
        format!("func.func @main({arguments}) -> {result} {{\n%y = {operation}\nreturn %y : {result} }}"),
    );
    folder
}

fn unary(operator: &str, ty: &str) -> Folder {
    folder_with(
        &format!("%x: tensor<{ty}>"),
        &format!("tosa.{operator} %x : (tensor<{ty}>) -> tensor<{ty}>"),
        &format!("tensor<{ty}>"),
    )
}

#[test]
fn each_form_is_written_and_runs() {
    let folder = unary("abs", "2x1xbf16");
    folder.write_npy("x.npy", "<V2", false, "2, 1", &[0x80, 0xbf, 0x00, 0x40]);
    for (from, to) in [("model.mlir", "a.tosa"), ("a.tosa", "b.json"), ("b.json", "c.MLIR")] {
        folder.succeeds(&format!("lower {from} -o {to}"));
        folder.succeeds(&format!("run {to} --device cpu --input x.npy --output-dir out"));
        let written = folder.read("out/output0.npy");
        // Arm's tools need the `<`, and a shape without a last comma.
        assert!(written[10..].starts_with(b"{'descr': '<V2', 'fortran_order': False, 'shape': (2, 1), }"));
        assert_eq!(written[128..], [0x80, 0x3f, 0x00, 0x40]);
    }
    assert!(folder.succeeds("inspect a.tosa").contains("profiles: PRO-FP\nextensions: EXT-BF16\nlevel: 8K\n"));
}

#[test]
fn a_refused_conversion_leaves_no_file() {
    let folder = unary("abs", "?xf32");
    folder.fails("lower model.mlir -o a.tosa", 4, "only MLIR can hold sizes that are not known");
    folder.fails("lower model.mlir -o a.txt", 2, "ends in .tosa, .json or .mlir");
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 3);
}

#[test]
fn the_level_can_be_lifted() {
    let folder = unary("abs", "1x1x1x1x1x1x1xf32");
    folder.fails("inspect model.mlir", 3, "LEVEL_CHECK MAX_RANK: the rank of a tensor is 7, and level 8K allows 6");
    assert!(folder.succeeds("inspect model.mlir --level none").contains("level: none"));
}

#[test]
fn each_kind_of_failure_has_its_status() {
    unary("clz", "f32").fails("run model.mlir --input absent.npy", 3, "CLZ `output0` at line 2, column 1: ERROR_IF");
    unary("argmin", "f32").fails("run model.mlir", 4, "the operator tosa.argmin");
    unary("abs", "2xx").fails("run model.mlir", 4, "the type x");
    unary("abs", "2").fails("run model.mlir", 1, "line 1, column 29: expected `x`");
    let folder = unary("abs", "i32");
    folder.write_npy("x.npy", "<i4", false, "", &i32::MIN.to_le_bytes());
    folder.fails("run model.mlir --device reference --input x.npy", 5, "REQUIRE failed: 2147483648 overflows i32");
}

#[test]
fn an_input_must_fit_in_its_bits() {
    let folder = unary("identity", "2xi4");
    folder.write_npy("x.npy", "|i1", false, "2,", &[7, 8]);
    folder.fails("run model.mlir --device cpu --input x.npy", 1, "8 is not a value of i4");
}

#[test]
fn a_pytorch_model_is_lowered_at_a_fixed_shape() {
    let folder = Folder::new();
    let input =
        folder.succeeds("inspect model.pt2").split("inputs:\n  ").nth(1).unwrap().split(':').next().unwrap().to_owned();
    folder.fails("lower model.pt2 -o a.tosa", 4, "TOSA 1.0 has no dynamic sizes");
    let lower = format!("lower model.pt2 -o a.tosa --shape {input}=1x1x8x8");
    folder.fails(&format!("{lower}x1"), 1, "the rank is 5, not 4");
    folder.fails(&format!("{lower} --profile pro_int"), 4, "the target lacks: pro_fp");
    folder.fails(&format!("{lower} --extensions bf17"), 1, "got `bf17`");
    folder.fails(&format!("{lower} --extensions="), 0, "i64 is passed as i32 (output `digit`)");
    assert!(folder.succeeds("run a.tosa --device cpu --input seven.npy").contains("digit: i32[1] = [7]"));
}

use std::process::Command;

use crate::Folder;

const LOWERING: &str = include_str!("lowering.mlir");

fn folder(text: &str) -> Folder {
    let folder = Folder::new();
    folder.write("test.mlir", text);
    folder
}

#[test]
fn each_piece_lowers_to_the_operators_that_it_names() {
    let lowered = folder(LOWERING).succeeds("lower test.mlir --split-input-file --verify-diagnostics -o -");
    assert_eq!(lowered.split("// -----").count(), LOWERING.split("// -----").count());
    for (source, tosa) in LOWERING.split("// -----").zip(lowered.split("// -----")) {
        for (prefix, present) in [("// HAS: ", true), ("// LACKS: ", false)] {
            for text in source.lines().filter_map(|line| line.strip_prefix(prefix)) {
                assert_eq!(tosa.contains(text), present, "{text} in {source}{tosa}");
            }
        }
    }
}

#[test]
fn errors_and_comments_must_match_one_for_one() {
    let verify = "lower test.mlir --split-input-file --verify-diagnostics -o out.mlir";
    let line = LOWERING.lines().position(|line| line.contains("torch.aten.made_up")).unwrap() + 1;
    let reworded = folder(&LOWERING.replace("{{no rule}}", "{{other words}}"));
    reworded.fails(verify, 1, &format!("line {line}: expected error \"other words\" was not produced"));
    assert!(!reworded.path("out.mlir").exists());
    folder(&LOWERING.replace("@-1", "@+1")).fails(
        verify,
        1,
        "unexpected error: failed to legalize operation 'torch.aten.made_up'",
    );
    folder(&LOWERING.replace("@-1", "@nowhere")).fails(
        verify,
        1,
        &format!("line {}: expected `expected-error`", line + 1),
    );
    folder(LOWERING).fails(
        "lower test.mlir --split-input-file -o -",
        4,
        &format!("test.mlir:{line}:3: error: failed to"),
    );
}

#[test]
fn mlir_passes_through_pipes() {
    let folder = folder(LOWERING);
    let mut command = Command::new(env!("CARGO_BIN_EXE_vitric"));
    command
        .args(["lower", "-", "--function", "bools", "-o", "-"])
        .stdin(std::fs::File::open(folder.path("test.mlir")).unwrap());
    assert!(String::from_utf8(command.output().unwrap().stdout).unwrap().contains("tosa.logical_xor"));
}

#[test]
fn a_shape_fixes_only_the_sizes_that_it_determines() {
    let folder = folder(
        "func.func @f(%x: !torch.vtensor<[?,2],f32>, %y: !torch.vtensor<[1,1,?],f32>) -> (!torch.vtensor<[?,2],f32>, !torch.vtensor<[1,1,?],f32>) {
           %none = torch.constant.none
           %factor = torch.constant.float 1.5
           %factors = torch.prim.ListConstruct %factor : (!torch.float) -> !torch.list<float>
           %0 = torch.aten.upsample_nearest1d.vec %y, %none, %factors -> !torch.vtensor<[1,1,?],f32>
           return %x, %0 : !torch.vtensor<[?,2],f32>, !torch.vtensor<[1,1,?],f32>
         }",
    );
    assert!(
        folder.succeeds("lower test.mlir --shape arg0=3x2 -o -").contains("-> (tensor<3x2xf32>, tensor<1x1x?xf32>)")
    );
    assert!(
        folder.succeeds("lower test.mlir --shape arg1=1x1x5 -o -").contains("-> (tensor<?x2xf32>, tensor<1x1x7xf32>)")
    );
    folder.fails("lower test.mlir --shape arg0=3x3 -o -", 1, "do not fit the input `arg0");
    folder.fails("lower test.mlir --shape arg0=3x2 -o a.tosa", 4, "give a shape for the input `arg1");
}

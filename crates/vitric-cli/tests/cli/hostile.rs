//! Other people's model files, and writes that are cut short.

use std::process::Command;

use crate::Folder;

/// TOSA whose output has the given name.
fn named(name: &str) -> String {
    format!(
        r#"func.func @main() -> (tensor<1xi8> {{tosa.tensor_name = "{name}"}}) {{
            %a = "tosa.const"() <{{values = dense<1> : tensor<1xi8>}}> : () -> tensor<1xi8>
            return %a : tensor<1xi8> }}"#
    )
}

#[test]
fn a_name_cannot_lead_out_of_the_output_folder() {
    let folder = Folder::new();
    for name in ["../x", "/x", "..", "a/../../x", "..\\\\x"] {
        folder.write("names.mlir", named(name));
        folder.succeeds("run names.mlir --device cpu --output-dir out/inner");
    }
    let mut written: Vec<_> =
        folder.path("out/inner").read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
    written.sort();
    assert_eq!(written, ["%2Fx.npy", "..%2Fx.npy", "..%5Cx.npy", "...npy", "a%2F..%2F..%2Fx.npy"]);
    assert_eq!(folder.path("out").read_dir().unwrap().count(), 1);
}

#[test]
fn what_is_past_a_limit_is_refused_by_name() {
    let folder = Folder::new();
    let identity = |ty: &str| format!("func.func @main(%x: {ty}) -> {ty} {{ return %x : {ty} }}");
    let tensor = |shape: &str| identity(&format!("!torch.vtensor<[{shape}],f32>"));
    let state = "tosa.variable @v = dense<1.0> : tensor<1073741824x64xf32>\n".to_owned() + &identity("tensor<1xf32>");
    let cases = [
        ("m.mlir", "%a = tosa.abs %a\n".repeat(1_000_001), 4, "more operators than the limit of 1000000"),
        ("m.json", r#"{"op": 1},"#.repeat(1_000_001), 4, "more operators than the limit of 1000000"),
        ("m.mlir", tensor(&["1"; 33].join(",")), 4, "above the limit of 32"),
        ("m.mlir", tensor("1099511627776,2"), 4, "above the limit of 1099511627776 elements"),
        ("m.mlir", "module {".repeat(100_000), 1, "nested more than 300 deep"),
        ("m.mlir", state, 4, "more than the limit of 4294967296"),
    ];
    for (file, text, status, message) in cases {
        folder.write(file, text);
        folder.fails(&format!("inspect {file} --level none"), status, message);
    }
}

#[test]
fn a_compiled_file_past_the_limit_is_refused_before_it_is_parsed() {
    let (folder, graph) = (Folder::new(), r#""node""#.repeat(8_000_001));
    let mut header = b"\x89VITRIC\n\x01\0\0\0\x01\0\0\0".to_vec();
    header.resize(32, 0);
    header.extend(
        format!("{:\0<16}", "graph").bytes().chain([128, graph.len() as u64].into_iter().flat_map(u64::to_le_bytes)),
    );
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header.resize(128, 0);
    folder.write("m.vitric", [&header, graph.as_bytes()].concat());
    folder.fails("inspect m.vitric", 4, "more nodes than the limit of 8000000");
}

#[test]
fn a_compiled_file_stands_in_for_its_source() {
    let folder = Folder::new();
    folder.succeeds("compile model.pt2 --device cpu -o model.vitric");
    folder.succeeds("compile model.vitric --neutral -o neutral.vitric");
    assert!(folder.succeeds("inspect model.vitric").contains("prepared for: cpu"));
    let [source, compiled, neutral] = ["model.pt2", "model.vitric --no-verify-weights", "neutral.vitric"]
        .map(|model| folder.succeeds(&format!("run {model} --device cpu --input seven.npy")));
    assert!(source == compiled && source == neutral);
    folder.write("cut.vitric", &folder.read("model.vitric")[..1000]);
    folder.fails("inspect cut.vitric", 1, "cut.vitric: the .vitric file is truncated");
}

/// A limit on the size of files stands in for a full disk if its signal is ignored, and for a kill if it is not.
#[test]
#[cfg(unix)]
fn a_full_disk_or_a_kill_leaves_the_old_file() {
    let folder = Folder::new();
    for (setup, status) in [("trap '' XFSZ;", Some(1)), ("", None)] {
        for command in ["compile model.pt2 --device cpu -o old.vitric", "lower model.pt2 -o old.mlir"] {
            let target = command.rsplit(' ').next().unwrap();
            folder.write(target, "old");
            let script = format!("{setup} ulimit -c 0; ulimit -f 4; exec \"$0\" {command}");
            let mut shell = Command::new("sh");
            let output =
                shell.args(["-c", &script, env!("CARGO_BIN_EXE_vitric")]).current_dir(folder.path("")).output();
            assert_eq!((output.unwrap().status.code(), folder.read(target)), (status, b"old".to_vec()), "{script}");
        }
    }
}

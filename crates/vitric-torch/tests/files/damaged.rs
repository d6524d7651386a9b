//! Bad files get an error that names the cause, and never a panic.

use bytes::Bytes;
use serde_json::Value;
use vitric_ir::ErrorKind;
use zip::CompressionMethod;

use crate::{Entries, fixture, pack, unpack};

#[track_caller]
fn assert_refused(file: Bytes, kind: ErrorKind, cause: &str) {
    let error = vitric_torch::read(file).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{error:?}");
}

/// The fixture `weights`, with the entry whose path ends so changed.
fn changed(end: &str, change: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut entries = unpack(&fixture("weights"));
    change(&mut entries.iter_mut().find(|(path, _)| path.ends_with(end)).unwrap().1);
    pack(&entries, CompressionMethod::Stored)
}

fn replaced(end: &str, old: &str, new: &str) -> Bytes {
    changed(end, |text| *text = String::from_utf8_lossy(text).replace(old, new).into())
}

fn archive(paths: &[&str]) -> Bytes {
    pack(&paths.iter().map(|&path| (path.into(), Vec::new())).collect(), CompressionMethod::Stored)
}

#[test]
fn foreign_files_are_named() {
    assert_refused(Bytes::new(), ErrorKind::File, "not a .pt2 file");
    assert_refused(archive(&["a/b.txt"]), ErrorKind::File, "holds no exported program");
    assert_refused(archive(&["net/data.pkl"]), ErrorKind::File, "torch.save");
    assert_refused(archive(&["serialized_exported_program.json"]), ErrorKind::Unsupported, "too old");
    assert_refused(archive(&["a/models/model.json", "a/data/weights/model.pt"]), ErrorKind::Unsupported, "pickle");
    assert_refused(archive(&["a/models/x.json", "a/models/y.json"]), ErrorKind::Unsupported, "several programs (x, y)");
    assert_refused(pack(&unpack(&fixture("weights")), CompressionMethod::Deflated), ErrorKind::File, "compressed");
    assert_refused(replaced("model.json", "\"major\": 8", "\"major\": 9"), ErrorKind::Unsupported, "version 9");
}

#[test]
fn truncated_files_are_refused() {
    let file = fixture("weights");
    (2..file.len()).step_by(97).for_each(|length| assert_refused(file.slice(..length), ErrorKind::File, "truncated"));
    assert_refused(changed("model.json", |text| text.truncate(900)), ErrorKind::File, "model.json is damaged");
    assert_refused(changed("weight_0", |storage| storage.truncate(8)), ErrorKind::File, "weight_0 has 8");
}

#[test]
fn weights_without_plain_values_are_unsupported() {
    let pickled = replaced("weights_config.json", "\"use_pickle\": false", "\"use_pickle\": true");
    for (file, cause) in [(pickled, "pickle"), (changed("weight_0", Vec::clear), "meta device")] {
        let unsupported = vitric_torch::read(file).unwrap().unsupported;
        assert!(unsupported.keys().any(|what| what.contains(cause)), "{unsupported:?}");
    }
}

#[test]
fn an_unknown_argument_is_not_ignored() {
    let unsupported =
        vitric_torch::read(replaced("model.json", "aten.mul.Tensor", "aten.neg.default")).unwrap().unsupported;
    assert_eq!(unsupported.keys().collect::<Vec<_>>(), ["aten.neg.default: the argument 1"]);
}

#[test]
fn a_result_of_another_shape_is_not_accepted() {
    let unsupported = vitric_torch::read(replaced("model.json", "aten.numpy_T", "aten.alias")).unwrap().unsupported;
    assert_eq!(
        unsupported.keys().collect::<Vec<_>>(),
        ["aten.alias.default: the result is f32[8, 6], but the model declares f32[6, 8]"]
    );
}

/// Changes integers, the lengths of lists and the tensors that arguments name.
fn scramble(value: &mut Value, tensors: &[Value], random: &mut fastrand::Rng) {
    match value {
        Value::Number(number) if number.is_i64() && random.u8(..3) == 0 => {
            *value =
                (*random.choice(&[0, 1, 2, 3, 5, -1, -2, -7, 1 << 30, 1 << 40, i64::MAX, i64::MIN]).unwrap()).into();
        }
        Value::Array(items) => {
            match random.u8(..8) {
                0 => drop(items.pop()),
                1 => items.extend(items.last().cloned()),
                _ => {}
            }
            items.iter_mut().for_each(|item| scramble(item, tensors, random));
        }
        Value::Object(fields) if fields.contains_key("as_tensor") && random.u8(..4) == 0 => {
            *value = random.choice(tensors).unwrap().clone()
        }
        Value::Object(fields) => {
            let plain = fields
                .iter_mut()
                .filter(|(key, _)| !["as_graph", "as_scalar_type", "as_layout", "kind"].contains(&key.as_str()));
            plain.for_each(|(_, field)| scramble(field, tensors, random));
        }
        _ => {}
    }
}

fn scrambled(mut entries: Entries, random: &mut fastrand::Rng) -> Bytes {
    let text = &mut entries.iter_mut().find(|(path, _)| path.ends_with("model.json")).unwrap().1;
    let mut program: Value = serde_json::from_slice(text).unwrap();
    let graph = &mut program["graph_module"]["graph"];
    let tensors = graph["inputs"].as_array().unwrap().clone();
    graph["nodes"].as_array_mut().unwrap().iter_mut().for_each(|node| scramble(&mut node["inputs"], &tensors, random));
    *text = serde_json::to_vec(&program).unwrap();
    pack(&entries, CompressionMethod::Stored)
}

#[test]
fn scrambled_arguments_never_panic() {
    let rounds = std::env::var("ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
    let fixtures = "arithmetic functions reductions views indexing products windows resizing spectra libraries \
        dynamic_sizes state aliases control recurrent quantized";
    for name in fixtures.split(' ') {
        let entries = unpack(&fixture(name));
        for seed in 0..rounds {
            match vitric_torch::read(scrambled(entries.clone(), &mut fastrand::Rng::with_seed(seed))) {
                Ok(import) => {
                    assert!(!import.unsupported.is_empty() || import.graph.verify().is_ok(), "{name}, seed {seed}")
                }
                Err(error) => assert_eq!(error.kind(), ErrorKind::File, "{name}, seed {seed}: {error}"),
            }
        }
    }
}

//! PyTorch's exports give PyTorch's results. `scripts/torch_fixtures` writes the files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use safetensors::{Dtype, SafeTensors};
use vitric::{Argument, CompileOptions, DType, Device, DeviceId, ErrorKind, Function, Model, TensorView};

pub fn path(fixture: &str, extension: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/torch").join(fixture).with_extension(extension)
}

fn dtype(stored: Dtype) -> DType {
    match stored {
        Dtype::BOOL => DType::Bool,
        Dtype::U8 => DType::U8,
        Dtype::I8 => DType::I8,
        Dtype::I16 => DType::I16,
        Dtype::I32 => DType::I32,
        Dtype::I64 => DType::I64,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        other => panic!("no fixture has {other}"),
    }
}

/// What is wrong with a result, by the tolerances that PyTorch allows its own compiler.
fn fault(got: TensorView, wanted: TensorView) -> Option<String> {
    let relative = match wanted.dtype() {
        DType::F16 => 1e-3,
        DType::BF16 => 1.6e-2,
        _ => 1.3e-5,
    };
    let close = |(a, b): (f64, f64)| {
        a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= 1.5e-5 + relative * b.abs()
    };
    let same = if wanted.dtype().is_float() {
        got.to_f64().into_iter().zip(wanted.to_f64()).all(close)
    } else {
        got.bytes() == wanted.bytes()
    };
    let right = same && got.dtype() == wanted.dtype() && got.shape() == wanted.shape();
    (!right).then(|| format!("got {got} {:?}, wanted {wanted} {:?}", got.to_f64(), wanted.to_f64()))
}

/// The recorded calls of a fixture.
struct Calls<'a> {
    tensors: HashMap<&'a str, TensorView<'a>>,
    /// For each call that must fail, a part of the message.
    refusals: HashMap<String, String>,
}

impl Calls<'_> {
    fn with_prefix(&self, prefix: String) -> impl Iterator<Item = (&str, TensorView<'_>)> {
        self.tensors.iter().filter_map(move |(key, tensor)| Some((key.strip_prefix(&prefix)?, *tensor)))
    }

    /// Makes every call in turn, and gives what is wrong with them.
    fn faults(&self, function: &mut Function) -> Vec<String> {
        let inputs = function.signature().inputs().iter().map(|input| input.name().to_string()).collect_vec();
        let mut faults = Vec::new();
        for call in (0..).take_while(|call| self.with_prefix(format!("{call}/")).next().is_some()) {
            let arguments =
                (0..inputs.len()).map(|input| Argument::from(self.tensors[&*format!("{call}/input/{input}")]));
            let outputs = match (function.call(&arguments.collect_vec()), self.refusals.get(&call.to_string())) {
                (Ok(outputs), None) => outputs,
                (Err(error), Some(part)) if error.kind() == ErrorKind::Argument && error.to_string().contains(part) => {
                    continue;
                }
                (result, refusal) => panic!("call {call} gave {:?}, but its refusal is {refusal:?}", result.map(drop)),
            };
            let updated = outputs.updated_inputs().map(|(name, tensor)| {
                (format!("updated/{}", inputs.iter().position(|own| own == name).unwrap()), tensor)
            });
            let got: HashMap<_, _> =
                outputs.iter().map(|(name, tensor)| (format!("output/{name}"), tensor)).chain(updated).collect();
            let wanted: HashMap<_, _> =
                self.with_prefix(format!("{call}/")).filter(|(key, _)| !key.starts_with("input/")).collect();
            assert_eq!(got.keys().sorted().collect_vec(), wanted.keys().sorted().collect_vec());
            faults.extend(
                got.iter().filter_map(|(key, got)| Some(format!("{call}/{key}: {}", fault(*got, wanted[&**key])?))),
            );
        }
        faults
    }
}

fn check(fixture: &str, device: DeviceId, compiled: bool) {
    let bytes = std::fs::read(path(fixture, "safetensors")).unwrap();
    let stored = SafeTensors::deserialize(&bytes).unwrap().tensors();
    let tensors = stored
        .iter()
        .map(|(key, t)| (key.as_str(), TensorView::from_bytes(dtype(t.dtype()), t.data(), t.shape()).unwrap()));
    let refusals = SafeTensors::read_metadata(&bytes).unwrap().1.metadata().clone().unwrap_or_default();
    let calls = Calls { tensors: tensors.collect(), refusals };

    let device = Device::open(device).unwrap();
    let mut model = Model::load(path(fixture, "pt2")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    if compiled {
        let file = folder.path().join("model.vitric");
        model.save_for(&file, &device, &CompileOptions::default()).unwrap();
        let saved = Model::load(file).unwrap();
        assert_eq!(format!("{:?}", saved.signature()), format!("{:?}", model.signature()));
        model = saved;
    }
    let mut function = model.compile(&device).unwrap().instantiate().unwrap();
    for round in ["at first", "after a reset"] {
        let faults = calls.faults(&mut function);
        assert!(faults.is_empty(), "{round}:\n{}", faults.join("\n"));
        function.reset().unwrap();
    }
}

macro_rules! fixtures {
    ($($fixture:ident)+) => {$(
        mod $fixture {
            use super::{DeviceId, check};

            #[test]
            fn reference() {
                check(stringify!($fixture), DeviceId::Reference, false);
            }

            #[test]
            fn cpu() {
                check(stringify!($fixture), DeviceId::Cpu, false);
            }

            #[test]
            fn compiled() {
                check(stringify!($fixture), DeviceId::Cpu, true);
            }

            #[test]
            fn vulkan() {
                check(stringify!($fixture), DeviceId::Vulkan(None), false);
            }
        }
    )+};
}

fixtures! {
    arithmetic functions reductions views indexing products windows resizing spectra libraries
    dynamic_sizes conditions state state_core aliases control autocast arguments weights recurrent
    quantized quantized_core decoder
}

#[test]
fn everything_unsupported_is_named_at_once() {
    let error = Model::load(path("unsupported", "pt2")).unwrap().check_supported().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    for part in [
        "aten.dropout.default",
        "aten.batch_norm.default",
        "call eval()",
        "2 uses, in layers.0, layers.2",
        "aten.linalg_matrix_exp",
    ] {
        assert!(error.to_string().contains(part), "{error} lacks {part}");
    }
}

#[test]
fn quantisation_is_read_as_composites() {
    for fixture in ["quantized", "quantized_core"] {
        let graph = Model::load(path(fixture, "pt2")).unwrap().graph_text().unwrap();
        assert!(["= quantize(", "= dequantize(", "i4["].iter().all(|part| graph.contains(part)), "{graph}");
        assert!(!graph.contains("= round(") && !graph.contains("scaled_mat_mul"), "{graph}");
    }
}

#[test]
fn the_list_of_operators_in_the_docs_is_current() {
    let overloads = vitric::supported_operators();
    let split = overloads
        .iter()
        .map(|name| if name.matches('.').count() == 2 { name.rsplit_once('.').unwrap() } else { (name.as_str(), "") });
    let rows = split
        .into_group_map()
        .into_iter()
        .sorted()
        .map(|(operator, overloads)| format!("| `{operator}` | {} |\n", overloads.join(", ")));
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/operators.md");
    let old = std::fs::read_to_string(&page).unwrap();
    let rule = "| --- | --- |\n";
    let new = format!("{}{rule}{}", old.split_once(rule).unwrap().0, rows.format(""));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(page, new).unwrap();
    } else {
        assert!(old == new, "docs/operators.md is out of date: run this test with UPDATE_DOCS=1");
    }
}

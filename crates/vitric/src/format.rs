//! Hands a model to the reader of its format.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};
use std::path::Path;

use bytes::Bytes;
use vitric_file::{DEFAULT_FUNCTION, PreparedSections, Weights};
use vitric_io::Kind;
use vitric_ir::{Import, Result, bail, ensure, error};

use crate::snapshot::{Snapshot, unreadable};
use crate::{LoadOptions, operator_limit};

/// A TOSA file, kept so that it can be written in another form without loss.
#[derive(Clone)]
pub struct TosaFile {
    pub bytes: Bytes,
    /// That of its form.
    pub extension: &'static str,
}

/// Those of TOSA's forms, which are also what a `.vitric` file calls them.
const TOSA_EXTENSIONS: [&str; 3] = ["tosa", "json", "mlir"];

fn tosa_extension(path: &Path) -> Option<&'static str> {
    TOSA_EXTENSIONS.into_iter().find(|own| path.extension().is_some_and(|given| given.eq_ignore_ascii_case(own)))
}

#[cfg(not(all(feature = "onnx", feature = "torch", feature = "tosa")))]
fn left_out(format: &str, feature: &str) -> vitric_ir::Error {
    error!(Unsupported, "this build reads no {format}: it lacks the feature `{feature}`. Use `vitric compile` first")
}

/// What a reader gives.
#[derive(Default)]
pub struct Contents {
    /// At least one, each with its name.
    pub functions: Vec<(String, Import)>,
    /// Whether their variables of one name are one variable.
    pub shares_state: bool,
    pub tosa: Option<TosaFile>,
    /// The name of the model, if the file has one.
    pub name: Option<String>,
    /// Those of a `.vitric` file.
    pub sections: Option<PreparedSections>,
    /// What the weights are slices of.
    pub files: Vec<Snapshot>,
    pub assets: std::collections::BTreeMap<String, Bytes>,
}

/// Reads a `.vitric` file, or else a model in the form that `path` suggests: a `.pt2` file if none.
pub fn read_file(path: &Path, options: &LoadOptions) -> Result<Contents> {
    // Opening a pipe could wait for ever, so the kind of file is looked at first.
    let about = path.metadata().map_err(unreadable)?;
    ensure!(!about.is_dir(), File, "expected a model file, got a folder: {}", vitric_io::explain_folder(path));
    ensure!(about.is_file(), File, "expected a model file, got a pipe or device");
    let file = File::open(path).map_err(unreadable)?;
    check_kind(BufReader::new(&file), path)?;
    let snapshot = if options.map { Snapshot::map(&file).map_err(unreadable) } else { Snapshot::of_file(&file) };
    read_snapshot(snapshot?, path, true, options)
}

/// As [`read_file`], for one that is in memory.
pub fn read_bytes(bytes: Bytes, path: &Path, options: &LoadOptions) -> Result<Contents> {
    check_kind(Cursor::new(&bytes), path)?;
    read_snapshot(bytes.into(), path, false, options)
}

/// Refuses a file that is recognised as something other than a model that its name lets vitric read.
fn check_kind(file: impl Read + Seek, path: &Path) -> Result<()> {
    let Some(kind) = Kind::of(file) else { return Ok(()) };
    let step = match (kind, tosa_extension(path)) {
        (Kind::Pt2, Some(_)) => Some("give it a name that ends in .pt2".into()),
        (Kind::Tosa, form) if form != Some("tosa") => Some("give it a name that ends in .tosa".into()),
        _ => kind.step_to_model(),
    };
    let Some(step) = step else { return Ok(()) };
    bail!(File, "cannot be read as a model: it is {}; {step}", kind.name())
}

#[cfg_attr(not(feature = "onnx"), expect(unused_variables, reason = "only ONNX has files beside the model"))]
fn read_snapshot(file: Snapshot, path: &Path, is_on_disk: bool, options: &LoadOptions) -> Result<Contents> {
    #[cfg(feature = "torch")]
    let file = match file.bytes.starts_with(b"PK") && tosa_extension(path).is_none() {
        true => crate::archive::prepare(file, options.trust_weights)?,
        false => file,
    };
    let mut contents = match is_onnx(&file.bytes, path) {
        #[cfg(feature = "onnx")]
        true => read_onnx(&file, is_on_disk.then_some(path), options)?,
        #[cfg(not(feature = "onnx"))]
        true => return Err(left_out("ONNX", "onnx")),
        false => read(&file, path, options)?,
    };
    contents.files.push(file);
    if contents.sections.is_none() {
        contents.files.iter().for_each(Snapshot::release_all);
    }
    Ok(contents)
}

/// ONNX has no signature, so a file that starts in an unusual way is known by its name.
fn is_onnx(bytes: &[u8], path: &Path) -> bool {
    let is_named = path.extension().is_some_and(|own| own.eq_ignore_ascii_case("onnx"));
    Kind::of(Cursor::new(bytes)).map_or(is_named, |kind| kind == Kind::Onnx)
}

#[cfg(feature = "onnx")]
fn read_onnx(file: &Snapshot, path: Option<&Path>, options: &LoadOptions) -> Result<Contents> {
    let is_default = options.function.as_deref().is_none_or(|name| name == DEFAULT_FUNCTION);
    ensure!(is_default, Argument, "an ONNX file is one function, so none can be chosen");
    let (import, files) = crate::onnx::read(file, path, options.map)?;
    Ok(Contents { files, ..single(DEFAULT_FUNCTION, import, None)? })
}

fn read(file: &Snapshot, path: &Path, options: &LoadOptions) -> Result<Contents> {
    let bytes = &file.bytes;
    let release = |bytes: &[u8]| file.release(bytes);
    if vitric_file::is_vitric(bytes) || path.extension().is_some_and(|own| own == "vitric") {
        return read_compiled(bytes, &release, options);
    }
    match tosa_extension(path) {
        Some("mlir") => operator_limit::admit(bytes, operator_limit::MLIR, &release)?,
        Some("json") => operator_limit::admit(bytes, operator_limit::TOSA_JSON, &release)?,
        _ => {}
    }
    match tosa_extension(path) {
        #[cfg(feature = "torch")]
        Some("mlir") if vitric_torch::is_torch_dialect(bytes) => {
            let function = options.function.as_deref();
            single(function.unwrap_or(DEFAULT_FUNCTION), vitric_torch::read_dialect(bytes, function)?, None)
        }
        #[cfg(feature = "tosa")]
        Some(extension) => {
            let is_default = options.function.as_deref().is_none_or(|name| name == DEFAULT_FUNCTION);
            ensure!(is_default, Argument, "a TOSA file is one function, so none can be chosen");
            let file = TosaFile { bytes: bytes.clone(), extension };
            single(DEFAULT_FUNCTION, vitric_tosa::read(bytes.clone(), file.form(), options.level)?, Some(file))
        }
        #[cfg(not(feature = "tosa"))]
        Some(_) => Err(left_out("TOSA", "tosa")),
        #[cfg(feature = "torch")]
        None => read_pt2(bytes.clone(), &release, options),
        #[cfg(not(feature = "torch"))]
        None => Err(left_out(".pt2 files", "torch")),
    }
}

/// Verifies what the reader of a source format has made.
fn check(import: &mut Import) -> Result<()> {
    if import.unsupported.is_empty() {
        import.graph.verify()?;
        import.graph.remove_unused();
    }
    Ok(())
}

/// A model of one function, verified.
pub fn single(name: &str, mut import: Import, tosa: Option<TosaFile>) -> Result<Contents> {
    check(&mut import)?;
    Ok(Contents { functions: vec![(name.into(), import)], tosa, ..Contents::default() })
}

#[cfg(feature = "torch")]
fn read_pt2(bytes: Bytes, release: &(dyn Fn(&[u8]) + Sync), options: &LoadOptions) -> Result<Contents> {
    /// Within one function, smaller weights are equal only by chance, and sharing them would gain nothing.
    const WORTH_SHARING: usize = 64 << 10;
    let admit = |text: &[u8]| operator_limit::admit(text, operator_limit::PT2, release);
    let function = options.function.as_deref();
    let share_state = options.share_state;
    let mut functions =
        vitric_torch::read_programs(bytes, vitric_torch::Selection { function, share_state, admit: &admit })?;
    let mut equal = vitric_runtime::EqualWeights::new(if functions.len() > 1 { 0 } else { WORTH_SHARING }, release);
    for (_, import) in &mut functions {
        check(import)?;
        equal.share(&mut import.graph)?;
    }
    Ok(Contents { shares_state: share_state && functions.len() > 1, functions, ..Contents::default() })
}

fn read_compiled(bytes: &Bytes, release: &(dyn Fn(&[u8]) + Sync), options: &LoadOptions) -> Result<Contents> {
    operator_limit::admit(&vitric_file::graph_text(bytes)?, operator_limit::COMPILED, release)?;
    let weights = if options.trust_weights { Weights::Trusted } else { Weights::Verified(release) };
    let (neutral, sections) = vitric_file::read(bytes, weights)?;
    // A buffer that a function only reads has become a constant there, and has lost its name.
    let has_state = neutral.functions.iter().any(|(_, import)| !import.graph.variables.is_empty());
    ensure!(
        !options.share_state || neutral.shares_state || neutral.functions.len() == 1 || !has_state,
        Argument,
        "the file was compiled with separate state for each function; to share it, compile the .pt2 file again"
    );
    let tosa = neutral.tosa.map(|(name, bytes)| match TOSA_EXTENSIONS.into_iter().find(|own| *own == name) {
        Some(extension) => Ok(TosaFile { bytes, extension }),
        None => Err(error!(File, "the .vitric file is malformed: TOSA has no form `{name}`")),
    });
    Ok(Contents {
        functions: neutral.functions,
        shares_state: neutral.shares_state,
        tosa: tosa.transpose()?,
        name: Some(neutral.name),
        sections: Some(sections),
        files: Vec::new(),
        assets: neutral.assets,
    })
}

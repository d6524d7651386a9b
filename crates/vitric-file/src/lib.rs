//! The `.vitric` file, which `docs/format.md` describes. Every file that a release wrote opens in all later ones.
//!
//! `container` has the sections and their checksums, and `schema` the records of a graph. `encode` and `decode`
//! translate between those and a [`Graph`], and `fence` makes a graph from an unknown writer safe to run.
//!
//! This crate is internal to vitric, and changes without notice. Programs should use the `vitric` crate.

mod container;
mod decode;
mod encode;
mod fence;
mod schema;
mod size;
mod staged;
mod store;
mod structure;

use std::io::Write;

use bytes::Bytes;
use itertools::Itertools;
use vitric_ir::limits::check_nodes;
use vitric_ir::{Graph, Import, Result, bail, ensure, error, without_folders};

pub use container::{checksum, is_vitric};
pub use staged::Staged;

use container::{Section, Sections};
use schema::{About, Tosa};
use store::Store;

const ABOUT: &str = "about";
const GRAPH: &str = "graph";
const WEIGHTS: &str = "weights";
const PREPARED_KEY: &str = "prep.key";
const PREPARED_GRAPH: &str = "prep.graph";
const PREPARED_WEIGHTS: &str = "prep.weights";
const PREPARED_PACKED: &str = "prep.packed";

/// The name of a function that its source does not name. `torch.export.save` gives its program this one too.
pub const DEFAULT_FUNCTION: &str = "model";

/// The part of a file that belongs to no device.
pub struct Neutral<I = Import> {
    /// The name of the model.
    pub name: String,
    /// At least one, each with a name of its own. Nothing in them may be unsupported. They come from one source, so the
    /// format and the needs of the first stand for all.
    pub functions: Vec<(String, I)>,
    /// Whether the functions' variables of one name are one variable.
    pub shares_state: bool,
    /// The TOSA file that it was read from, if any, with the extension of its form.
    pub tosa: Option<(String, Bytes)>,
    /// What a task needs besides the graphs, such as a tokenizer, by name.
    pub assets: std::collections::BTreeMap<String, Bytes>,
}

impl<I> Neutral<I> {
    /// A model of one function.
    pub fn single(name: &str, import: I) -> Self {
        let functions = vec![(DEFAULT_FUNCTION.into(), import)];
        Self { name: name.into(), functions, shares_state: false, tosa: None, assets: Default::default() }
    }
}

/// What was prepared for one device.
pub struct Prepared {
    /// Names all that it depends on. With any other key it is stale.
    pub key: String,
    /// The graph of each function after the passes.
    pub graphs: Vec<Graph>,
    /// The device's own data.
    pub packed: Bytes,
}

/// The prepared sections of a file, not yet decoded.
#[derive(Clone)]
pub struct PreparedSections(Sections);

/// Whether the checksums of the weights are compared.
#[derive(Clone, Copy)]
pub enum Weights<'a> {
    /// They are, and this is told of each range that a load has no more need of.
    Verified(&'a (dyn Fn(&[u8]) + Sync)),
    /// They are not, so the weights stay unread.
    Trusted,
}

/// Encodes a graph, and gives it also as a reader will see it. So no file is written that cannot be read.
fn encode_checked(graph: &Graph, store: &mut Store) -> Result<(Vec<u8>, Graph)> {
    let text = encode::graph(graph, store)?;
    let again = decode::graph(&text, &|extent| store.get(extent));
    Ok((text, again.map_err(|cause| error!(Unsupported, "a .vitric file cannot hold this model: {cause}"))?))
}

/// The graphs of a model's functions, with an empty line between them.
fn encode_all<'a>(graphs: impl Iterator<Item = &'a Graph>, store: &mut Store) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let mut nodes = 0;
    for (position, graph) in graphs.enumerate() {
        nodes += graph.main.all_nodes().len();
        check_nodes(nodes)?;
        text.extend((position > 0).then_some(b'\n'));
        text.extend(encode_checked(graph, store)?.0);
    }
    Ok(text)
}

/// The text of each graph in a section.
fn split_graphs(text: &[u8]) -> Vec<&[u8]> {
    let mut graphs = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if line == b"\n" {
            graphs.push(&text[start..end]);
            start = end + line.len();
        }
        end += line.len();
    }
    graphs.push(&text[start..]);
    graphs
}

/// The graph that reading a file will give for this one.
pub fn as_stored(graph: &Graph) -> Result<Graph> {
    encode_checked(graph, &mut Store::default()).map(|(_, stored)| stored)
}

/// Writes a file. `release` is told of weights once they have been read, so that mapped ones need not stay in memory.
pub fn write(
    neutral: &Neutral<&Import>,
    prepared: Option<&Prepared>,
    writer: &mut dyn Write,
    release: &dyn Fn(&[u8]),
) -> Result<()> {
    let [(first, import), more @ ..] = &neutral.functions[..] else { bail!(Argument, "a model needs a function") };
    let mut store = Store::default();
    let structure = |import: &Import| import.structure.as_ref().map(structure::encode).transpose();
    let more = more.iter().map(|(name, import)| {
        Ok(schema::Function {
            name: name.clone(),
            operators: import.operators.clone(),
            structure: structure(import)?,
            size_names: import.size_names.clone(),
        })
    });
    // It goes first, so that the constants which are slices of it are not stored again.
    let tosa = neutral.tosa.as_ref().map(|(form, bytes)| Tosa { form: form.clone(), data: store.add(bytes, 1) });
    let about = About {
        name: without_folders(&neutral.name),
        source: import.format.clone(),
        properties: import.needs.clone(),
        operators: import.operators.clone(),
        structure: structure(import)?,
        tosa,
        function: Some(first.clone()).filter(|name| name != DEFAULT_FUNCTION),
        more_functions: more.collect::<Result<_>>()?,
        shares_state: neutral.shares_state,
        size_names: import.size_names.clone(),
        assets: neutral.assets.iter().map(|(name, bytes)| (name.clone(), store.add(bytes, 1))).collect(),
    };
    let about = serde_json::to_vec(&about).map_err(|cause| error!(File, "{cause}"))?;
    decode::record::<About>(&about)?;
    let graph = encode_all(neutral.functions.iter().map(|(_, import)| &import.graph), &mut store)?;
    let mut sections = vec![Section::of(ABOUT, about), Section::of(GRAPH, graph), store.section(WEIGHTS)];
    if let Some(Prepared { key, graphs, packed }) = prepared {
        sections.push(Section::of(PREPARED_KEY, key.clone()));
        sections.push(Section::of(PREPARED_GRAPH, encode_all(graphs.iter(), &mut store)?));
        sections.push(store.section(PREPARED_WEIGHTS));
        sections.push(Section::of(PREPARED_PACKED, packed.clone()));
    }
    container::write(&sections, writer, release).map_err(|cause| error!(File, "the model cannot be written: {cause}"))
}

/// The text of a file's graphs, unread and unverified.
pub fn graph_text(bytes: &Bytes) -> Result<Bytes> {
    Sections::open(bytes)?.get(GRAPH)
}

/// Reads a file. The graphs are verified and safe to run, and their tensors are slices of `bytes`.
pub fn read(bytes: &Bytes, weights: Weights<'_>) -> Result<(Neutral, PreparedSections)> {
    let sections = Sections::open(bytes)?;
    for name in sections.names() {
        match (name, weights) {
            (WEIGHTS, Weights::Verified(release)) => sections.verify(name, release)?,
            (ABOUT | GRAPH | PREPARED_KEY | PREPARED_GRAPH, _) | (_, Weights::Verified(_)) => {
                sections.verify(name, &|_| {})?;
            }
            _ => {}
        }
    }
    let about = decode::record::<About>(&sections.get(ABOUT)?)?;
    let data = sections.get(WEIGHTS)?;
    let name = about.function.unwrap_or_else(|| DEFAULT_FUNCTION.into());
    let mut records = vec![schema::Function {
        name,
        operators: about.operators,
        structure: about.structure,
        size_names: about.size_names,
    }];
    records.extend(about.more_functions);
    let text = sections.get(GRAPH)?;
    let texts = split_graphs(&text);
    let fits = texts.len() == records.len() && records.iter().map(|record| &record.name).all_unique();
    ensure!(fits, File, "the .vitric file is malformed: each function must have one graph and a name of its own");
    let functions =
        records.into_iter().zip(texts).map(|(schema::Function { name, operators, structure, size_names }, text)| {
            let graph = decode::graph(text, &|extent| extent.of(&data))?;
            let structure = structure.map(|structure| structure::decode(structure, &graph)).transpose()?;
            let (format, needs) = (about.source.clone(), about.properties.clone());
            Ok((name, Import { graph, structure, format, operators, needs, size_names, ..Import::default() }))
        });
    let functions = functions.collect::<Result<_>>()?;
    let tosa = about.tosa.map(|tosa| tosa.data.of(&data).map(|bytes| (tosa.form, bytes))).transpose()?;
    let assets =
        about.assets.into_iter().map(|(name, extent)| extent.of(&data).map(|bytes| (name, bytes))).try_collect()?;
    Ok((
        Neutral { name: about.name, functions, shares_state: about.shares_state, tosa, assets },
        PreparedSections(sections),
    ))
}

impl PreparedSections {
    /// The key of what was prepared, if anything was.
    pub fn key(&self) -> Option<String> {
        String::from_utf8(self.0.get(PREPARED_KEY).ok()?.into()).ok()
    }

    /// What was prepared for some of the functions, unless it is stale. Each is given by its position in the file and
    /// its neutral graph, whose inputs, outputs and variables the prepared one has.
    pub fn prepared(&self, key: &str, functions: &[(usize, &Graph)]) -> Result<Option<Prepared>> {
        if self.key().as_deref() != Some(key) {
            return Ok(None);
        }
        let (shared, own) = (self.0.get(WEIGHTS)?, self.0.get(PREPARED_WEIGHTS)?);
        let data = |extent: schema::Extent| match extent.offset.checked_sub(shared.len() as u64) {
            Some(offset) => schema::Extent { offset, ..extent }.of(&own),
            None => extent.of(&shared),
        };
        let text = self.0.get(PREPARED_GRAPH)?;
        let texts = split_graphs(&text);
        let mut graphs = Vec::new();
        for &(position, neutral) in functions {
            let graph = texts.get(position).map(|text| decode::graph(text, &data)).transpose()?;
            let Some(graph) = graph.filter(|graph| same_interface(graph, neutral)) else { return Ok(None) };
            graphs.push(graph);
        }
        Ok(Some(Prepared { key: key.into(), graphs, packed: self.0.get(PREPARED_PACKED)? }))
    }
}

/// Whether arguments and state that were checked for one graph fit the other, and its results have the same sizes.
fn same_interface(a: &Graph, b: &Graph) -> bool {
    let types = |graph: &Graph| {
        [&graph.main.parameters, &graph.main.results]
            .map(|values| values.iter().map(|&value| graph.ty(value).clone()).collect::<Vec<_>>())
    };
    let sizes = a.inputs.iter().zip(&b.inputs).all(|(a, b)| a.size == b.size);
    let variables = |graph: &Graph| graph.variables.iter().map(|variable| variable.initial.ty()).collect_vec();
    sizes && a.symbols == b.symbols && types(a) == types(b) && variables(a) == variables(b)
}

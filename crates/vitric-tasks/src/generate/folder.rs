//! The folder of an ONNX language model from the Hub, as one model with its tokenizer and settings.

use std::io;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;
use vitric::{LoadOptions, Model, Result};
use vitric_ir::{bail, ensure, error};

use crate::task::{SETTINGS_ASSET, Settings, TextSettings};
use crate::tokens::TOKENIZER_ASSET;

/// The names of the file at full precision, the likeliest first.
const USUAL_NAMES: [&str; 2] = ["decoder_model_merged.onnx", "model.onnx"];

/// Reads a `.vitric` file, the folder of an ONNX language model, or one `.onnx` file in such a folder.
pub fn load_language_model(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Model> {
    let path = path.as_ref();
    let named = |error: vitric::Error| error.at(path.display());
    let is_onnx = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"));
    let (file, folder) = if path.is_dir() {
        (graph_in(path).map_err(named)?, path.to_owned())
    } else if is_onnx {
        (path.to_owned(), path.parent().unwrap_or(path).to_owned())
    } else {
        return Model::load_with(path, options);
    };
    let is_inner = !folder.join(TOKENIZER_ASSET).exists() && folder.file_name().is_none_or(|name| name == "onnx");
    let folder = if is_inner { folder.join("..") } else { folder };
    let tokenizer = read(&folder, TOKENIZER_ASSET)?.ok_or_else(|| named(missing(TOKENIZER_ASSET)))?;
    let settings = Settings::Text(settings(&folder).map_err(named)?);
    let settings = serde_json::to_vec(&settings).expect("settings are plain data");
    Ok(Model::load_with(file, options)?.with_asset(TOKENIZER_ASSET, tokenizer).with_asset(SETTINGS_ASSET, settings))
}

fn missing(name: &str) -> vitric::Error {
    error!(File, "the model's folder has no {name}; download that too")
}

fn graph_in(folder: &Path) -> Result<PathBuf> {
    let entries = [folder.join("onnx"), folder.to_owned()].into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let is_graph = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "onnx");
    let graphs = entries.map(|entry| entry.path()).filter(is_graph).sorted().collect_vec();
    let usual = USUAL_NAMES.iter().find_map(|name| graphs.iter().find(|path| path.ends_with(name)));
    match (usual, &graphs[..]) {
        (Some(graph), _) | (None, [graph]) => Ok(graph.clone()),
        (None, []) => bail!(File, "it has no .onnx file; for a PyTorch model, run `vitric export` on it first"),
        _ => bail!(Argument, "name one of its graphs: {}", graphs.iter().map(|path| path.display()).format(", ")),
    }
}

/// The text of a file, if it is there.
fn read(folder: &Path, name: &str) -> Result<Option<String>> {
    match vitric_io::read_text(&folder.join(name)) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some).map_err(|cause| error!(File, "{}: {cause}", folder.join(name).display())),
    }
}

fn json(folder: &Path, name: &str) -> Result<Option<Value>> {
    let parsed = read(folder, name)?.map(|text| serde_json::from_str(&text));
    parsed.transpose().map_err(|cause| error!(File, "{name}: {cause}"))
}

fn settings(folder: &Path) -> Result<TextSettings> {
    let config = json(folder, "config.json")?.ok_or_else(|| missing("config.json"))?;
    ensure!(
        config["is_encoder_decoder"] != true,
        Unsupported,
        "it has an encoder in a file of its own; run `vitric export` on the PyTorch model that it was made from"
    );
    let size = |names: &[&str]| names.iter().find_map(|name| config[name].as_u64()).map(|size| size as usize);
    let heads = size(&["num_attention_heads", "n_head", "num_heads"]).unwrap_or(1).max(1);
    let depth = size(&["head_dim"]).or_else(|| Some(size(&["hidden_size", "n_embd", "d_model"])? / heads));
    let context = size(&["max_position_embeddings", "n_positions", "max_seq_len", "seq_length"]);

    let tokenizer = json(folder, "tokenizer_config.json")?.unwrap_or_default();
    let special_tokens = tokenizer.as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("_token"));
    let special_tokens = special_tokens
        .filter_map(|(name, token)| Some((name.clone(), token.as_str().or(token["content"].as_str())?.into())));
    let templates = &tokenizer["chat_template"];
    let default = templates.as_array().into_iter().flatten().find(|template| template["name"] == "default");
    let template = default.map_or(templates, |template| &template["template"]).as_str();

    let generation = json(folder, "generation_config.json")?.unwrap_or_else(|| config.clone());
    Ok(TextSettings {
        context: context.unwrap_or(i32::MAX as usize),
        source_context: None,
        passed_cache: Some([size(&["num_key_value_heads"]).unwrap_or(heads), depth.unwrap_or(0)]),
        chat_template: read(folder, "chat_template.jinja")?.or(template.map(String::from)),
        special_tokens: special_tokens.collect(),
        generation: serde_json::from_value(generation).map_err(|cause| error!(File, "generation settings: {cause}"))?,
    })
}

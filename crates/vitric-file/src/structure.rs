//! The nesting of a model's arguments and result, to and from its records.

use itertools::Itertools;
use vitric_ir::{Constant, Graph, Result, Structure, Tree, bail, ensure};

use crate::schema;

pub fn encode(structure: &Structure) -> Result<schema::Structure> {
    let parameters = structure.parameters.iter().map(|own| {
        encode_tree(&own.tree).map(|tree| schema::Parameter { name: own.name.clone(), keyword: own.keyword, tree })
    });
    Ok(schema::Structure {
        parameters: parameters.try_collect()?,
        result: encode_tree(&structure.result)?,
        number_inputs: structure.number_inputs.clone(),
        number_outputs: structure.number_outputs.clone(),
    })
}

fn encode_constant(constant: &Constant) -> Result<schema::Constant> {
    Ok(match constant {
        Constant::None => schema::Constant::None,
        Constant::Bool(value) => schema::Constant::Bool(*value),
        Constant::Int(value) => schema::Constant::Int(*value),
        Constant::Float(value) => schema::Constant::Float(format!("{value:?}")),
        Constant::Text(text) => schema::Constant::Text(text.clone()),
        other => bail!(Unsupported, "a .vitric file cannot hold the constant {other}"),
    })
}

fn encode_tree(tree: &Tree) -> Result<schema::Tree> {
    let all = |items: &[Tree]| items.iter().map(encode_tree).try_collect();
    let named = |fields: &[(String, Tree)]| -> Result<_> {
        fields.iter().map(|(name, tree)| Ok((name.clone(), encode_tree(tree)?))).collect()
    };
    Ok(match tree {
        Tree::Leaf(position) => schema::Tree::Leaf(*position),
        Tree::Constant(constant) => schema::Tree::Constant(encode_constant(constant)?),
        Tree::Tuple(items) => schema::Tree::Tuple(all(items)?),
        Tree::List(items) => schema::Tree::List(all(items)?),
        Tree::Dict(entries) => schema::Tree::Dict(
            entries.iter().map(|(key, tree)| Ok((encode_constant(key)?, encode_tree(tree)?))).collect::<Result<_>>()?,
        ),
        Tree::NamedTuple { class, fields } => schema::Tree::NamedTuple { class: class.clone(), fields: named(fields)? },
        Tree::Object { class, fields } => schema::Tree::Object { class: class.clone(), fields: named(fields)? },
        other => bail!(Unsupported, "a .vitric file cannot hold the container {other:?}"),
    })
}

pub fn decode(record: schema::Structure, graph: &Graph) -> Result<Structure> {
    let parameters = record.parameters.into_iter();
    let parameters = parameters.map(|own| Ok(Structure::parameter(own.name, own.keyword, decode_tree(own.tree)?)));
    let structure = Structure {
        parameters: parameters.collect::<Result<_>>()?,
        result: decode_tree(record.result)?,
        number_inputs: record.number_inputs,
        number_outputs: record.number_outputs,
    };
    let covers = |leaves: Vec<&Tree>, numbers: &[usize], count: usize| {
        let positions = leaves.into_iter().filter_map(|leaf| if let Tree::Leaf(at) = leaf { Some(*at) } else { None });
        positions.eq(0..count) && numbers.iter().all(|&position| position < count)
    };
    let inputs = structure.parameters.iter().flat_map(|parameter| parameter.tree.leaves()).collect();
    let outputs = graph.outputs.iter().filter(|output| output.updates.is_none()).count();
    let fits = covers(inputs, &structure.number_inputs, graph.inputs.len())
        && covers(structure.result.leaves(), &structure.number_outputs, outputs);
    ensure!(fits, File, "the .vitric file is damaged: its structure does not fit its graph");
    Ok(structure)
}

fn decode_constant(constant: schema::Constant) -> Result<Constant> {
    Ok(match constant {
        schema::Constant::None => Constant::None,
        schema::Constant::Bool(value) => Constant::Bool(value),
        schema::Constant::Int(value) => Constant::Int(value),
        schema::Constant::Float(text) => Constant::Float(schema::parse_float(&text)?),
        schema::Constant::Text(text) => Constant::Text(text),
    })
}

fn decode_tree(tree: schema::Tree) -> Result<Tree> {
    let all = |items: Vec<schema::Tree>| items.into_iter().map(decode_tree).try_collect();
    let named = |fields: Vec<(String, schema::Tree)>| -> Result<_> {
        fields.into_iter().map(|(name, tree)| Ok((name, decode_tree(tree)?))).collect()
    };
    Ok(match tree {
        schema::Tree::Leaf(position) => Tree::Leaf(position),
        schema::Tree::Constant(constant) => Tree::Constant(decode_constant(constant)?),
        schema::Tree::Tuple(items) => Tree::Tuple(all(items)?),
        schema::Tree::List(items) => Tree::List(all(items)?),
        schema::Tree::Dict(entries) => Tree::Dict(
            entries
                .into_iter()
                .map(|(key, tree)| Ok((decode_constant(key)?, decode_tree(tree)?)))
                .collect::<Result<_>>()?,
        ),
        schema::Tree::NamedTuple { class, fields } => Tree::NamedTuple { class, fields: named(fields)? },
        schema::Tree::Object { class, fields } => Tree::Object { class, fields: named(fields)? },
    })
}

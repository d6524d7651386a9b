//! Lowers the nodes of graphs, subgraphs and functions.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use prost::Message;
use vitric_build::{Context, Tensor};
use vitric_ir::limits::check_nodes;
use vitric_ir::{Dim, Error, ErrorKind, Origin, Result, Value, ensure, error};

use crate::call::{Call, Item};
use crate::proto::{self, Attribute, Function, Graph, Model, Node, OperatorSet, ValueInfo};
use crate::sizes::Knowledge;
use crate::weights::{self, Files};
use crate::{order, rules};

/// The most subgraphs and functions inside one another.
const DEEPEST: usize = 48;

/// What lasts for the whole model.
pub struct Reader<'a> {
    pub cx: &'a Context,
    files: &'a dyn Files,
    functions: HashMap<(&'a str, &'a str, &'a str), &'a Function>,
    /// The symbols of the inputs' named dimensions.
    pub named_sizes: HashMap<&'a str, Dim>,
    /// How many symbols the inputs have. Later ones depend on data.
    pub input_symbols: usize,
    pub knowledge: RefCell<Knowledge>,
    /// The `i4` values that stand for `uint4`.
    unsigned_nibbles: RefCell<HashSet<Value>>,
    /// What a rule could not do, and the node that asked for it.
    pub refusal: Cell<Option<(String, String)>>,
    /// How many nodes have been lowered, with each use of a function and each unrolled turn of a loop.
    lowered: Cell<usize>,
}

/// A node's operator, inputs, attributes and number of outputs. Two nodes with the same compute the same.
type Computation = (String, Vec<Option<Value>>, Vec<u8>, Vec<bool>);

/// The names that the nodes of one graph or function see.
pub struct Scope<'a, 's> {
    names: HashMap<&'a str, Item<'a>>,
    outer: Option<&'s Scope<'a, 's>>,
    opsets: &'a [OperatorSet],
    /// The attributes of the function that is being lowered.
    attributes: Vec<(&'a str, &'a Attribute)>,
    declared: Vec<&'a ValueInfo>,
    depth: usize,
}

pub fn version_of(opsets: &[OperatorSet], domain: &str) -> Option<i64> {
    opsets.iter().filter(|set| proto::domain(&set.domain) == domain).map(|set| set.version).max()
}

impl<'a, 's> Scope<'a, 's> {
    pub fn root(opsets: &'a [OperatorSet]) -> Self {
        Self { names: HashMap::new(), outer: None, opsets, attributes: Vec::new(), declared: Vec::new(), depth: 0 }
    }

    fn get(&self, name: &str) -> Result<Item<'a>> {
        let found = std::iter::successors(Some(self), |scope| scope.outer).find_map(|scope| scope.names.get(name));
        let absent = || name.is_empty().then_some(Item::Absent);
        found.cloned().or_else(absent).ok_or_else(|| error!(Invalid, "no input, weight or node gives `{name}`"))
    }

    /// What the file says of a value's type.
    pub fn declared(&self, name: &str) -> Option<&'a ValueInfo> {
        self.declared.iter().copied().find(|info| info.name == name)
    }

    /// A node's attributes, with those of the function's call in place of references to them.
    fn attributes_of(&self, node: &'a Node) -> Vec<(&'a str, &'a Attribute)> {
        let resolved = |own: &'a Attribute| match own.ref_attr_name.as_str() {
            "" => Some(own),
            referred => self.attributes.iter().find(|(name, _)| *name == referred).map(|(_, given)| *given),
        };
        node.attribute.iter().filter_map(|own| Some((own.name.as_str(), resolved(own)?))).collect()
    }
}

impl<'a> Reader<'a> {
    pub fn new(cx: &'a Context, model: &'a Model, files: &'a dyn Files) -> Self {
        let functions =
            model.functions.iter().map(|it| ((proto::domain(&it.domain), &it.name[..], &it.overload[..]), it));
        Self {
            cx,
            files,
            functions: functions.collect(),
            named_sizes: HashMap::new(),
            input_symbols: 0,
            knowledge: RefCell::default(),
            unsigned_nibbles: RefCell::default(),
            refusal: Cell::new(None),
            lowered: Cell::new(0),
        }
    }

    /// The model's own function that a node calls.
    pub fn function(&self, node: &'a Node) -> Option<&'a Function> {
        self.functions.get(&(proto::domain(&node.domain), &node.op_type[..], &node.overload[..])).copied()
    }

    pub fn constant(&self, stored: &proto::Tensor) -> Result<Tensor<'a>> {
        let decoded =
            weights::decode(stored, self.files).map_err(|error| error.at(format_args!("tensor `{}`", stored.name)))?;
        let constant = self.cx.tensor(self.cx.build(|b| b.constant(decoded)));
        if stored.data_type == weights::UINT4 {
            self.mark_unsigned_nibbles(constant);
        }
        Ok(constant)
    }

    pub fn mark_unsigned_nibbles(&self, x: Tensor<'_>) {
        self.unsigned_nibbles.borrow_mut().insert(x.value);
    }

    pub fn is_unsigned_nibbles(&self, x: Tensor<'_>) -> bool {
        self.unsigned_nibbles.borrow().contains(&x.value)
    }

    /// Lowers a graph, given the values of its inputs, and gives those of its outputs.
    pub fn graph(
        &self,
        graph: &'a Graph,
        inputs: Vec<(&'a str, Item<'a>)>,
        outer: &Scope<'a, '_>,
    ) -> Result<Vec<Item<'a>>> {
        ensure!(graph.sparse_initializer.is_empty(), Unsupported, "sparse weights; save the model with dense ones");
        let results = graph.output.iter().map(|output| output.name.as_str()).collect_vec();
        let nodes = order::sorted(&graph.node, &results)?;
        let read: HashSet<&str> =
            nodes.iter().flat_map(|node| order::reads(node)).chain(results.iter().copied()).collect();
        let mut names = HashMap::new();
        for weight in graph.initializer.iter().filter(|weight| read.contains(weight.name.as_str())) {
            names.insert(weight.name.as_str(), Item::Tensor(self.constant(weight)?));
        }
        names.extend(inputs);
        let scope = Scope {
            names,
            outer: Some(outer),
            opsets: outer.opsets,
            attributes: outer.attributes.clone(),
            declared: graph.value_info.iter().chain(&graph.output).collect(),
            depth: outer.depth + 1,
        };
        self.nodes(nodes, &results, scope)
    }

    fn nodes(&self, nodes: Vec<&'a Node>, results: &[&str], mut scope: Scope<'a, '_>) -> Result<Vec<Item<'a>>> {
        ensure!(
            scope.depth <= DEEPEST,
            Unsupported,
            "subgraphs and functions that are nested more than {DEEPEST} deep"
        );
        // Exporters repeat themselves, and two sizes that depend on data are known to be equal only if they are one.
        let mut computed: HashMap<Computation, Vec<Item<'a>>> = HashMap::new();
        let around = self.cx.build(|b| b.origin.clone());
        for node in nodes {
            check_nodes(self.lowered.replace(self.lowered.get() + 1))?;
            let origin = origin(node);
            self.cx.build(|b| b.origin = origin.clone());
            let blame = |error: Error| self.blame(error, node).at(&origin);
            let inputs = node.input.iter().map(|name| scope.get(name)).try_collect().map_err(blame)?;
            let call = Call {
                reader: self,
                cx: self.cx,
                scope: &scope,
                node,
                opset: version_of(scope.opsets, proto::domain(&node.domain)).unwrap_or_default(),
                inputs,
                attributes: scope.attributes_of(node),
            };
            let computation = self.computation(&call);
            let outputs = match computation.as_ref().and_then(|computation| computed.get(computation)) {
                Some(outputs) => outputs.clone(),
                None => self.node(&call).map_err(blame)?,
            };
            computed.extend(computation.map(|computation| (computation, outputs.clone())));
            let named = node.output.iter().map(String::as_str).zip(outputs).filter(|(name, _)| !name.is_empty());
            scope.names.extend(named);
        }
        self.cx.build(|b| b.origin = around);
        results.iter().map(|name| scope.get(name)).collect()
    }

    /// Notes the innermost node that asks for something unsupported. A size that never fits makes the model invalid.
    fn blame(&self, error: Error, node: &Node) -> Error {
        if error.kind() == ErrorKind::Unsupported {
            let own = || (format!("{}: {error}", node.operator()), node.label().into());
            self.refusal.set(Some(self.refusal.take().unwrap_or_else(own)));
        }
        if error.kind() == ErrorKind::Argument { error!(Invalid, "{error}") } else { error }
    }

    /// None if the node may give something new each time, or is long to compare.
    fn computation(&self, call: &Call<'a, '_>) -> Option<Computation> {
        const LONGEST_ATTRIBUTE: usize = 512;
        let (node, attributes) = (call.node, &call.attributes);
        let is_plain = |(_, it): &(_, &Attribute)| it.graph.is_none() && it.encoded_len() <= LONGEST_ATTRIBUTE;
        let is_random = rules::is_random(&node.op_type);
        (self.function(node).is_none() && !is_random && attributes.iter().all(is_plain)).then_some(())?;
        let value = |input: &Item| match input {
            Item::Absent => Some(None),
            Item::Tensor(tensor) => Some(Some(tensor.value)),
            Item::Sequence(_) => None,
        };
        let encoded = attributes.iter().flat_map(|(name, it)| name.bytes().chain(it.encode_length_delimited_to_vec()));
        let unused = node.output.iter().map(String::is_empty).collect();
        Some((node.operator(), call.inputs.iter().map(value).collect::<Option<_>>()?, encoded.collect(), unused))
    }

    fn node(&self, call: &Call<'a, '_>) -> Result<Vec<Item<'a>>> {
        let outputs = match (self.function(call.node), rules::find(&call.node.operator())) {
            (Some(function), _) => self.inline(function, call),
            (None, Some(rule)) => rule.apply(call),
            (None, None) => call.registered(),
        };
        // A failure inside a formula comes before what the rule made of its stand-in.
        self.cx.status()?;
        let outputs = outputs?;
        let wanted = call.node.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        ensure!(wanted <= outputs.len(), Unsupported, "{wanted} outputs, where vitric has {}", outputs.len());
        let folded =
            |output| if let Item::Tensor(tensor) = output { Item::Tensor(self.folded(tensor)) } else { output };
        Ok(outputs.into_iter().map(folded).collect())
    }

    fn inline(&self, function: &'a Function, call: &Call<'a, '_>) -> Result<Vec<Item<'a>>> {
        let inputs = call.inputs.iter().cloned().chain(std::iter::repeat(Item::Absent));
        let defaults = function.attribute_proto.iter().map(|default| (default.name.as_str(), default));
        let scope = Scope {
            names: function.input.iter().map(String::as_str).zip(inputs).collect(),
            attributes: call.attributes.iter().copied().chain(defaults).collect(),
            depth: call.scope.depth + 1,
            ..Scope::root(&function.opset_import)
        };
        let results = function.output.iter().map(String::as_str).collect_vec();
        self.nodes(order::sorted(&function.node, &results)?, &results, scope)
    }
}

/// PyTorch's first exporter names a node after its module: `/encoder/layer.0/MatMul`.
fn origin(node: &Node) -> Arc<Origin> {
    let path = node.name.strip_prefix('/').and_then(|name| name.rsplit_once('/')).map_or("", |(path, _)| path);
    Arc::new(Origin {
        operator: node.operator(),
        name: node.label().into(),
        module: path.replace('/', "."),
        ..Origin::default()
    })
}

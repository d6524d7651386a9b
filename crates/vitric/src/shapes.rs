//! Dynamic sizes by name, and the shapes of a call's inputs that follow from them.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use vitric_ir::{Atom, Dim, Result, bail, ensure};

use crate::model::Definition;
use crate::{Model, Signature};

/// The dynamic sizes in `size` that have no value yet.
fn open_sizes(size: &Dim, values: &[Option<i64>]) -> Vec<usize> {
    let mut open = Vec::new();
    size.any(&mut |atom| {
        if let Atom::Symbol { id, .. } = atom {
            open.extend(Some(*id as usize).filter(|&id| values[id].is_none() && !open.contains(&id)));
        }
        false
    });
    open
}

fn evaluate(size: &Dim, values: &[Option<i64>]) -> i64 {
    size.evaluate(&values.iter().map(|value| value.unwrap_or(0)).collect_vec())
}

impl Model {
    /// For vitric's own bindings: for each function, new names for some of its dynamic sizes, by their old ones.
    #[doc(hidden)]
    #[must_use]
    pub fn with_size_names(mut self, names: &[HashMap<String, String>]) -> Self {
        for (function, names) in self.functions.iter_mut().zip(names).filter(|(_, names)| !names.is_empty()) {
            let mut import = function.import.clone();
            import.size_names.values_mut().for_each(|name| *name = names.get(name).unwrap_or(name).clone());
            let signature = Arc::new(Signature::of(function.signature.name().into(), &import));
            let (name, position) = (function.name.clone(), function.position);
            *function = Arc::new(Definition { name, import, signature, position });
        }
        self
    }

    /// For vitric's own commands, which make inputs up: the shape of each input of the default function and, if it is
    /// an integer that has been decided, its value.
    ///
    /// Each of `given` is the name of an input with its shape, or that of a dynamic size or an integer with its value.
    #[doc(hidden)]
    pub fn input_shapes(&self, given: &[(String, Vec<usize>)]) -> Result<Vec<(Vec<usize>, Option<i64>)>> {
        let main = self.main()?;
        let (inputs, ranges) = (main.signature.inputs(), main.signature.dynamic_sizes());
        let as_size = |input: usize| main.import.graph.inputs[input].size.as_ref();
        let mut numbers = vec![None; inputs.len()];
        let mut equations = Vec::new();
        for (name, sizes) in given {
            let input = inputs.iter().position(|input| input.name() == name);
            let range = ranges.iter().position(|range| range.name() == name || range.label() == Some(name));
            let expected = match (input, range) {
                (Some(input), _) if inputs[input].ty.rank() == 0 && sizes.len() == 1 => {
                    numbers[input] = Some(sizes[0] as i64);
                    equations.extend(as_size(input).map(|size| (name, size.clone(), sizes[0] as i64)));
                    continue;
                }
                (Some(input), _) => inputs[input].ty.shape.clone(),
                (None, Some(range)) => vec![main.import.graph.symbol(range as u32)],
                (None, None) => {
                    let inputs = inputs.iter().format("; ");
                    bail!(Argument, "there is no input or dynamic size `{name}` (the model takes {inputs})")
                }
            };
            let (rank, got) = (expected.len(), sizes.len());
            ensure!(rank == got, Argument, "`{name}` takes {rank} size{}, got {got}", if rank == 1 { "" } else { "s" });
            equations.extend(expected.into_iter().zip(sizes).map(|(size, &got)| (name, size, got as i64)));
        }

        let mut values = vec![None; ranges.len()];
        let solvable = |values: &[Option<i64>]| {
            let mut open = equations.iter().map(|(_, size, got)| (open_sizes(size, values), size, *got));
            open.find(|(open, ..)| open.len() == 1)
        };
        while let Some((open, size, got)) = solvable(&values) {
            let [offset, next] = [0, 1].map(|value| {
                values[open[0]] = Some(value);
                evaluate(size, &values)
            });
            values[open[0]] = Some(got.saturating_sub(offset).checked_div(next.saturating_sub(offset)).unwrap_or(0));
        }
        let value = |size: &Dim, of: &dyn std::fmt::Display| match open_sizes(size, &values).first() {
            None => Ok(evaluate(size, &values)),
            Some(&open) => {
                let name = ranges[open].label().unwrap_or(ranges[open].name());
                bail!(Argument, "`{of}` has a dynamic size, so give inputs, or --shape {name}=N ({})", ranges[open])
            }
        };
        for (name, size, got) in &equations {
            let fits = value(size, name)? == *got;
            ensure!(fits, Argument, "--shape gives `{name}` the size {got}, which does not fit {size}");
        }
        let shape = |(position, input): (usize, &crate::TensorInfo)| {
            let sizes = input.ty.shape.iter().map(|size| value(size, input).map(|size| size.max(0) as usize));
            let number = as_size(position).map(|size| value(size, input)).transpose()?;
            Ok((sizes.try_collect()?, number.or(numbers[position])))
        };
        inputs.iter().enumerate().map(shape).collect()
    }
}

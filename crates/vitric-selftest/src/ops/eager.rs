//! A test as JSON, from which Python makes the same call in eager PyTorch.

use itertools::Itertools;
use serde_json::{Value as Json, json};
use vitric_ir::{Result, Tensor};

use super::Test;
use super::data::{LARGE, SMALL};
use super::notation::{Kind, Sizes, Value};
use crate::Target;

/// With the sizes of a resize, these tell which sizes of a result are fixed.
const THIRD: Sizes = [6, 5, 8];
/// A split has many results, which all share memory alike.
const MOST_RESULTS_WRITTEN: usize = 3;

fn tensor(tensor: &Tensor) -> Json {
    json!({"dtype": tensor.dtype().to_string(), "shape": tensor.shape(), "bytes": hex::encode(tensor.bytes())})
}

impl Test {
    /// The calls from which the types of PyTorch's results are recorded.
    pub fn describe_calls(&self) -> Json {
        self.describe([LARGE, SMALL, THIRD].iter().map(|sizes| self.call(sizes, &self.data(sizes, 0, 0))).collect())
    }

    /// A large and a small call, each with the reference's outputs and updated operands, or with its error.
    /// And for each of the large call's first results, the operands that a write to it would change.
    pub fn describe_results(&self, reference: &Target, seed: u64) -> Result<Json> {
        let calls = self.expected(reference, seed, 2)?.into_iter().zip([LARGE, SMALL]).map(|(expected, sizes)| {
            let mut call = self.call(&sizes, &expected.operands);
            match expected.results {
                Ok(results) => call["results"] = results.iter().map(tensor).collect(),
                Err(error) => call["error"] = error.to_string().into(),
            }
            call["updated"] = expected.updated.into();
            call
        });
        let mut described = self.describe(calls.collect());
        let results = described["calls"][0]["results"].as_array().map_or(0, Vec::len);
        let changed = (0..results.min(MOST_RESULTS_WRITTEN)).map(|result| self.changed_through(result, &LARGE));
        described["changed_through"] = json!(changed.collect::<Result<Vec<_>>>()?);
        Ok(described)
    }

    /// The call that [`Self::measure`] has timed at this size, without its operands' bytes, and then those.
    pub fn describe_benchmark(&self, size: i64) -> (Json, Vec<Tensor>) {
        let operands = self.data(&[size; 3], 0, 0);
        let mut call = self.call(&[size; 3], &[]);
        let described = |own: &Tensor| json!({"dtype": own.dtype().to_string(), "shape": own.shape()});
        call["operands"] = operands.iter().map(described).collect();
        (self.describe(vec![call]), operands)
    }

    fn describe(&self, calls: Vec<Json>) -> Json {
        let Self { case, dtype } = self;
        json!({
            "name": self.to_string(), "operator": case.operator, "case": case.text, "dtype": dtype.to_string(),
            "flags": case.flags, "calls": calls,
        })
    }

    fn call(&self, sizes: &Sizes, operands: &[Tensor]) -> Json {
        let mut next = 0;
        let arguments =
            self.case.arguments.iter().map(|(name, value)| json!([name, self.value(value, sizes, &mut next)]));
        json!({"sizes": sizes, "arguments": arguments.collect_vec(), "operands": operands.iter().map(tensor).collect_vec()})
    }

    /// `next` is the position of the next operand.
    fn value(&self, value: &Value, sizes: &Sizes, next: &mut usize) -> Json {
        match value {
            Value::None => Json::Null,
            Value::Bool(truth) => json!(truth),
            Value::Int(size) => json!(size.evaluate(sizes)),
            Value::Float(number) => json!({"float": number.to_string()}),
            Value::Text(text) => json!(text),
            Value::DType(element) => json!({"dtype": element.unwrap_or(self.dtype).to_string()}),
            Value::Cpu => json!({"device": "cpu"}),
            Value::List(items) => items.iter().map(|item| self.value(item, sizes, next)).collect(),
            Value::Tensor(operand) => {
                let kind = match operand.kind {
                    Kind::Real => "tensor",
                    Kind::Complex => "complex",
                    Kind::Number => "number",
                };
                json!({kind: std::mem::replace(next, *next + 1)})
            }
            Value::Body(body) => {
                json!({"body": body.results.iter().map(|(_, operator, positions)| json!([operator, positions])).collect_vec()})
            }
        }
    }
}

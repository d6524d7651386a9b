//! A language model that takes its key/value cache as inputs and gives a longer one, as ONNX files on the Hub do.

use itertools::Itertools;
use vitric::{Argument, DType, DeviceTensor, Function, Result, Tensor, TensorInfo, TensorView};
use vitric_ir::{bail, ensure, error};

/// What an input is given.
enum Role {
    Tokens,
    Mask,
    Positions,
    /// Whether there is a cache, which a merged decoder branches on.
    HasCache,
    /// How many rows of logits are wanted.
    KeptRows,
    /// The output at this position in the last call or, before that, an empty tensor.
    Past(usize, Tensor),
}

pub struct PassedCache {
    function: Function,
    roles: Vec<Role>,
    logits: usize,
    /// The outputs of the last call. They stay on the device.
    last: Vec<DeviceTensor>,
}

impl PassedCache {
    /// The sizes are those of the model's configuration, for a graph that leaves them open.
    pub fn new(function: Function, [heads, depth]: [usize; 2]) -> Result<Self> {
        let signature = function.signature();
        let output = |name: &str| {
            let position = signature.outputs().iter().position(|output| output.name() == name);
            position
                .ok_or_else(|| error!(Unsupported, "it has no output `{name}`, so it is not a decoder with a cache"))
        };
        let role = |input: &TensorInfo| {
            Ok(match (input.name(), input.name().strip_prefix("past_key_values"), &input.shape()[..]) {
                ("input_ids", ..) => Role::Tokens,
                ("attention_mask", ..) => Role::Mask,
                ("position_ids", ..) => Role::Positions,
                ("use_cache_branch", ..) => Role::HasCache,
                ("num_logits_to_keep", ..) => Role::KeptRows,
                (_, Some(layer), [_, own_heads, _, own_depth]) => {
                    let shape = [1, own_heads.fixed().unwrap_or(heads), 0, own_depth.fixed().unwrap_or(depth)];
                    Role::Past(output(&format!("present{layer}"))?, Tensor::zeros(input.dtype(), &shape)?)
                }
                _ => bail!(Unsupported, "vitric does not know what to give its input `{input}`; use `vitric export`"),
            })
        };
        let roles: Vec<_> = signature.inputs().iter().map(role).try_collect()?;
        ensure!(
            roles.iter().any(|role| matches!(role, Role::Past(..))),
            Unsupported,
            "it takes no `past_key_values`; name the folder's file that does, such as decoder_model_merged.onnx"
        );
        Ok(Self { logits: output("logits")?, function, roles, last: Vec::new() })
    }

    pub fn clear(&mut self) {
        self.last.clear();
    }

    /// Adds tokens to the `start` that the cache has, and gives the logits.
    pub fn feed(&mut self, tokens: &[i64], start: usize) -> Result<DeviceTensor> {
        let end = start + tokens.len();
        let made = self.roles.iter().zip(self.function.signature().inputs()).map(|(role, input)| match role {
            Role::Tokens => row(input.dtype(), tokens).map(Some),
            Role::Mask => row(input.dtype(), &vec![1; end]).map(Some),
            Role::Positions => row(input.dtype(), &(start as i64..end as i64).collect_vec()).map(Some),
            Role::HasCache => TensorView::new(&[start > 0], &vec![1; input.shape().len()])?.to_tensor().map(Some),
            Role::KeptRows => TensorView::new(&[1i64], &vec![1; input.shape().len()])?.to_tensor().map(Some),
            Role::Past(..) => Ok(None),
        });
        let made: Vec<_> = made.try_collect()?;
        let arguments = self.roles.iter().zip(&made).map(|(role, made)| match role {
            Role::Past(output, empty) => self.last.get(*output).map_or(empty.into(), Argument::Device),
            _ => made.as_ref().map_or(Argument::None, Argument::from),
        });
        self.last = self.function.call_on_device(&arguments.collect_vec())?;
        Ok(self.last[self.logits].clone())
    }
}

/// A batch of one.
fn row(dtype: DType, values: &[i64]) -> Result<Tensor> {
    let shape = [1, values.len()];
    match dtype {
        DType::I32 => TensorView::new(&values.iter().map(|&value| value as i32).collect_vec(), &shape)?.to_tensor(),
        _ => TensorView::new(values, &shape)?.to_tensor(),
    }
}

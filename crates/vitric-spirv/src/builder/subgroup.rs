//! Subgroups: an invocation's place in one, and shuffles between its lanes.
//!
//! A subgroup can be *emulated*, so that the kernels for one size run on a device that has another. Its lanes are then
//! neighbours in the workgroup, and a shuffle goes through shared memory:
//!
//! ```text
//! exchange[own] = word;  barrier;  result = exchange[own ^ mask];  barrier
//! ```

use rspirv::spirv::{BuiltIn, Capability, Op, Scope, StorageClass, Word};

use super::module::{Module, require, with};
use super::{Ty, Val, barrier, builtin, int};

/// What an emulated subgroup needs in one module.
pub(super) struct Emulation {
    /// The invocations of a workgroup.
    pub threads: usize,
    /// The array with a word for each of them, once a shuffle has needed it.
    exchange: Option<Word>,
    /// Likewise, the one that the factors of matrices pass through.
    pub factors: Option<super::Shared>,
}

impl Emulation {
    pub fn new(threads: usize) -> Self {
        Self { threads, exchange: None, factors: None }
    }
}

impl Module {
    /// A pointer to the word of one invocation, if subgroups are emulated.
    fn exchanged_word(&mut self, invocation: Val) -> Option<Word> {
        let Emulation { threads, exchange, factors } = *self.emulation.as_ref()?;
        let exchange = exchange.unwrap_or_else(|| self.shared_array(Ty::I32, threads));
        self.emulation = Some(Emulation { threads, exchange: Some(exchange), factors });
        Some(self.element(StorageClass::Workgroup, Ty::I32, &[exchange, invocation.id]))
    }
}

/// The number of this invocation's subgroup of `size` lanes, and that of its lane.
pub fn subgroup_and_lane(size: usize) -> [Val; 2] {
    if super::emulated::is_on() {
        let own = builtin(BuiltIn::LocalInvocationIndex);
        return [own / size, own & (size - 1)];
    }
    require(Capability::GroupNonUniform);
    [BuiltIn::SubgroupId, BuiltIn::SubgroupLocalInvocationId].map(builtin)
}

impl Val {
    /// This word as it is in the lane whose number differs from ours by `mask`. The whole workgroup must get here.
    pub fn shuffle_xor(self, mask: usize) -> Self {
        assert!(Some(mask) < with(|module| module.subgroup), "lane {mask} is beyond the subgroup");
        if super::emulated::is_on() {
            return self.through_shared_memory(mask);
        }
        require(Capability::GroupNonUniformShuffle);
        let operands = [int(Scope::Subgroup as u32).id, self.id, int(mask).id];
        Self::new(self.ty, |module, ty| module.effect(Op::GroupNonUniformShuffleXor, ty, &operands))
    }

    fn through_shared_memory(self, mask: usize) -> Self {
        let own = builtin(BuiltIn::LocalInvocationIndex);
        let [ours, theirs] =
            [own, own ^ mask].map(|lane| with(|module| module.exchanged_word(lane)).expect("it is emulated"));
        with(|module| module.statement(Op::Store, &[ours, self.id, module.shared_access()]));
        barrier();
        let result = Self::new(self.ty, |module, ty| module.effect(Op::Load, ty, &[theirs, module.shared_access()]));
        barrier();
        result
    }
}

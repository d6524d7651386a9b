//! Device memory, shared memory, built-in variables and push constants.

use rspirv::spirv::{BuiltIn, Decoration, MemoryAccess, Op, StorageClass, Word};

use super::module::{Module, with};
use super::{Operand, Ty, Val, int};

const ADDRESS: Ty = Ty::Words(2);

impl Module {
    fn pointer(&mut self, class: StorageClass, pointee: Word) -> Word {
        self.declare(Op::TypePointer, None, &[class as Word, pointee])
    }

    fn variable(&mut self, id: Word, class: StorageClass, pointee: Word) -> Word {
        let pointer = self.pointer(class, pointee);
        self.global(Op::Variable, Some(pointer), id, &[class as Word]);
        id
    }

    /// A block whose one member is an array of `element`: of `length`, or without end.
    fn block(&mut self, element: Ty, length: Option<usize>, writable: bool) -> Word {
        let mut operands = vec![self.ty(element)];
        operands.extend(length.map(|length| self.word(length as Word)));
        let op = if length.is_some() { Op::TypeArray } else { Op::TypeRuntimeArray };
        let array = self.declare_with((op, None, &operands), 1, |module, id| {
            module.annotate(Op::Decorate, &[id, Decoration::ArrayStride as Word, element.size() as Word]);
        });
        self.declare_with((Op::TypeStruct, None, &[array]), writable.into(), |module, id| {
            module.annotate(Op::Decorate, &[id, Decoration::Block as Word]);
            module.annotate(Op::MemberDecorate, &[id, 0, Decoration::Offset as Word, 0]);
            if !writable {
                module.annotate(Op::MemberDecorate, &[id, 0, Decoration::NonWritable as Word]);
            }
        })
    }

    /// A new array in a workgroup's shared memory.
    pub(super) fn shared_array(&mut self, element: Ty, length: usize) -> Word {
        let operands = [self.ty(element), self.word(length as Word)];
        let id = self.id();
        let array = self.declare(Op::TypeArray, None, &operands);
        self.variable(id, StorageClass::Workgroup, array)
    }

    pub(super) fn element(&mut self, class: StorageClass, ty: Ty, chain: &[Word]) -> Word {
        let pointee = self.ty(ty);
        let pointer = self.pointer(class, pointee);
        self.pure(Op::AccessChain, pointer, chain)
    }

    pub(super) fn declare_push_constants(&mut self) {
        if let Some((id, count)) = self.push_constants {
            let block = self.block(ADDRESS, Some(count), true);
            self.variable(id, StorageClass::PushConstant, block);
        }
    }

    /// The memory operands of an access to shared memory.
    pub(super) fn shared_access(&self) -> Word {
        if self.vulkan_memory { MemoryAccess::NON_PRIVATE_POINTER.bits() } else { 0 }
    }
}

/// The pair of words at this position of the push constants.
pub fn push_constant(position: usize) -> Val {
    let chain = [int(0).id, int(position).id];
    Val::new(ADDRESS, |module, ty| {
        let (id, count) = module.push_constants.unwrap_or_else(|| (module.id(), 0));
        module.push_constants = Some((id, count.max(position + 1)));
        let pointer = module.element(StorageClass::PushConstant, ADDRESS, &[id, chain[0], chain[1]]);
        module.pure(Op::Load, ty, &[pointer])
    })
}

/// The value of a built-in variable.
pub fn builtin(which: BuiltIn) -> Val {
    Val::new(if which == BuiltIn::WorkgroupId { Ty::Words(3) } else { Ty::I32 }, |module, ty| {
        if !module.builtins.contains_key(&(which as Word)) {
            let id = module.id();
            module.variable(id, StorageClass::Input, ty);
            module.annotate(Op::Decorate, &[id, Decoration::BuiltIn as Word, which as Word]);
            module.builtins.insert(which as Word, id);
        }
        let id = module.builtins[&(which as Word)];
        module.pure(Op::Load, ty, &[id])
    })
}

/// The same number, but the driver cannot see that, and so cannot simplify what is done with it.
pub fn hidden(number: Val) -> Val {
    // No grid has a third axis.
    let zero = builtin(BuiltIn::WorkgroupId).components()[2];
    Val::vector(&number.to_words().into_iter().map(|word| word | zero).collect::<Vec<_>>()).bitcast(number.ty)
}

/// A buffer in device memory, which is read and written as an array of any type.
#[derive(Clone, Copy)]
pub struct Pointer {
    /// Two words, so that no 64-bit integer is needed.
    pub address: Val,
    /// If not, equal loads are made once.
    pub writable: bool,
}

impl Pointer {
    fn element(self, ty: Ty, index: Val) -> Word {
        let first = int(0);
        with(|module| {
            let block = module.block(ty, None, self.writable);
            let pointer = module.pointer(StorageClass::PhysicalStorageBuffer, block);
            let base = module.pure(Op::Bitcast, pointer, &[self.address.id]);
            module.element(StorageClass::PhysicalStorageBuffer, ty, &[base, first.id, index.id])
        })
    }

    pub fn load(self, ty: Ty, index: Val) -> Val {
        let operands = [self.element(ty, index), MemoryAccess::ALIGNED.bits(), ty.size() as Word];
        let emit = if self.writable { Module::effect } else { Module::pure };
        Val::new(ty, |module, ty| emit(module, Op::Load, ty, &operands))
    }

    pub fn store(self, index: Val, value: Val) {
        let operands = [self.element(value.ty, index), value.id, MemoryAccess::ALIGNED.bits(), value.ty.size() as Word];
        with(|module| module.statement(Op::Store, &operands));
    }

    /// An atomic operation on a word, which all workgroups see. It orders no other access.
    fn atomic(self, index: Val) -> [Word; 3] {
        [self.element(Ty::I32, index), super::flow::device_scope().id, int(0).id]
    }

    /// Reads a word that another workgroup of this dispatch has written with [`Self::store_atomic`].
    pub fn load_atomic(self, index: Val) -> Val {
        let operands = self.atomic(index);
        Val::new(Ty::I32, |module, ty| module.effect(Op::AtomicLoad, ty, &operands))
    }

    pub fn store_atomic(self, index: Val, word: Val) {
        let [pointer, scope, order] = self.atomic(index);
        with(|module| module.statement(Op::AtomicStore, &[pointer, scope, order, word.id]));
    }

    /// Adds 1 to a word, and gives what it was.
    pub fn increment(self, index: Val) -> Val {
        let operands = self.atomic(index);
        Val::new(Ty::I32, |module, ty| module.effect(Op::AtomicIIncrement, ty, &operands))
    }

    /// Makes a signed word its sum, maximum or minimum with another, and gives what it was.
    pub fn combine(self, index: Val, combine: vitric_ir::Combine, word: Val) -> Val {
        let op = match combine {
            vitric_ir::Combine::Sum => Op::AtomicIAdd,
            vitric_ir::Combine::Max(_) => Op::AtomicSMax,
            vitric_ir::Combine::Min(_) => Op::AtomicSMin,
            vitric_ir::Combine::Product => unreachable!("there is no atomic product"),
        };
        let [pointer, scope, order] = self.atomic(index);
        Val::new(Ty::I32, |module, ty| module.effect(op, ty, &[pointer, scope, order, word.id]))
    }

    /// Sets the bits of `mask` in a word to those of `bits`, while other invocations may be setting the rest.
    pub fn store_masked(self, index: Val, mask: Val, bits: Val) {
        let [word, scope, order] = self.atomic(index);
        for (op, value) in [(Op::AtomicAnd, !mask), (Op::AtomicOr, bits & mask)] {
            Val::new(Ty::I32, |module, ty| module.effect(op, ty, &[word, scope, order, value.id]));
        }
    }
}

/// An array in a workgroup's shared memory. Its elements are chunks of four words, the widest access there is.
#[derive(Clone, Copy)]
pub struct Shared {
    id: Word,
}

impl Shared {
    pub const CHUNK: Ty = Ty::Words(4);
    pub const CHUNK_BYTES: usize = 16;

    pub fn new(chunks: usize) -> Self {
        Self { id: with(|module| module.shared_array(Self::CHUNK, chunks)) }
    }

    pub(super) fn element(self, index: Val) -> Word {
        with(|module| module.element(StorageClass::Workgroup, Self::CHUNK, &[self.id, index.id]))
    }

    pub fn load(self, index: Val) -> Val {
        let pointer = self.element(index);
        Val::new(Self::CHUNK, |module, ty| module.effect(Op::Load, ty, &[pointer, module.shared_access()]))
    }

    pub fn store(self, index: Val, chunk: Val) {
        let pointer = self.element(index);
        let chunk = chunk.of(Self::CHUNK);
        with(|module| module.statement(Op::Store, &[pointer, chunk.id, module.shared_access()]));
    }

    /// A chunk as four numbers of this type.
    pub fn load_as(self, ty: Ty, index: Val) -> Vec<Val> {
        self.load(index).components().into_iter().map(|word| word.bitcast(ty)).collect()
    }

    /// Stores four numbers as a chunk.
    pub fn store_all(self, index: Val, numbers: &[Val]) {
        self.store(index, Val::vector(&numbers.iter().map(|number| number.bitcast(Ty::I32)).collect::<Vec<_>>()));
    }
}

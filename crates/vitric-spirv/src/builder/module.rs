//! The module under construction: its types, constants and instructions.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use rspirv::binary::Assemble;
use rspirv::dr::{self, Instruction};
use rspirv::spirv::{
    AddressingModel, Capability, Decoration, ExecutionMode, ExecutionModel, MemoryModel, Op, Scope, Word,
};

use super::Ty;
use super::subgroup::Emulation;
use crate::Hardware;

/// What must be known before the first instruction.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub hardware: &'a Hardware,
    /// The size of a workgroup.
    pub threads: usize,
    /// Whether there are cooperative matrices, which need Vulkan's memory model instead of GLSL's.
    pub matrices: bool,
}

/// An operation and its operands, the result type first if there is one.
type Key = (Op, Vec<Word>);

#[derive(Default)]
pub(super) struct Module {
    builder: dr::Builder,
    capabilities: BTreeSet<Capability>,
    declared: HashMap<Key, Word>,
    /// The results of pure operations, for each open block of structured control flow, outermost first.
    computed: Vec<HashMap<Key, Word>>,
    locals: Vec<Instruction>,
    code: Vec<Instruction>,
    interface: Vec<Word>,
    /// The variable of each built-in that is used.
    pub builtins: HashMap<u32, Word>,
    /// The push constants' variable, which is declared last, and how many of them are used.
    pub push_constants: Option<(Word, usize)>,
    pub glsl: Word,
    pub vulkan_memory: bool,
    pub int64: bool,
    pub has_loops: bool,
    pub slow_no_contraction: bool,
    pub subgroup: Option<usize>,
    pub emulation: Option<Emulation>,
    float16: bool,
    fused: bool,
}

thread_local! {
    static CURRENT: RefCell<Module> = RefCell::default();
}

/// Gives access to the module that this thread is building.
pub(super) fn with<T>(action: impl FnOnce(&mut Module) -> T) -> T {
    CURRENT.with_borrow_mut(action)
}

/// Declares that the shader uses a capability.
pub(super) fn require(capability: Capability) {
    with(|module| module.require(capability));
}

/// Whether the device can convert between `f16` and `f32` by itself, rounding to nearest even.
pub fn has_float16() -> bool {
    with(|module| module.float16)
}

/// Whether `mul_add` of this type is known to round once.
pub fn is_fused(ty: Ty) -> bool {
    ty == Ty::F32 && with(|module| module.fused)
}

fn instruction(op: Op, ty: Option<Word>, id: Option<Word>, operands: &[Word]) -> Instruction {
    Instruction::new(op, ty, id, operands.iter().map(|&word| dr::Operand::LiteralBit32(word)).collect())
}

/// Builds a shader whose entry point is what `main` emits. It gives the words, and the capabilities that they need.
pub fn build(settings: Settings, main: impl FnOnce()) -> (Vec<u32>, BTreeSet<Capability>) {
    with(|module| {
        *module = Module { builder: dr::Builder::new(), vulkan_memory: settings.matrices, ..Module::default() };
        module.float16 = settings.hardware.float16 && settings.hardware.controls[0].nearest_even;
        module.int64 = settings.hardware.int64;
        module.fused = settings.hardware.fused_multiply_add;
        module.slow_no_contraction = settings.hardware.slow_no_contraction;
        module.subgroup = settings.hardware.subgroup;
        module.emulation = settings.hardware.emulated_subgroups.then(|| Emulation::new(settings.threads));
        module.glsl = module.builder.ext_inst_import("GLSL.std.450");
        module.enter();
    });
    main();
    CURRENT.take().finish(settings)
}

impl Module {
    pub fn id(&mut self) -> Word {
        self.builder.id()
    }

    pub fn require(&mut self, capability: Capability) {
        self.capabilities.insert(capability);
    }

    pub fn global(&mut self, op: Op, ty: Option<Word>, id: Word, operands: &[Word]) {
        self.builder.module_mut().types_global_values.push(instruction(op, ty, Some(id), operands));
        if op == Op::Variable {
            self.interface.push(id);
        }
    }

    /// A type or constant, which is declared once. `decorate` is called only then.
    pub fn declare_with(
        &mut self,
        (op, ty, operands): (Op, Option<Word>, &[Word]),
        variant: Word,
        decorate: impl FnOnce(&mut Self, Word),
    ) -> Word {
        let key = (op, ty.iter().chain(operands).copied().chain([variant]).collect());
        if let Some(&id) = self.declared.get(&key) {
            return id;
        }
        let id = self.id();
        self.global(op, ty, id, operands);
        self.declared.insert(key, id);
        decorate(self, id);
        id
    }

    pub fn declare(&mut self, op: Op, ty: Option<Word>, operands: &[Word]) -> Word {
        self.declare_with((op, ty, operands), 0, |_, _| {})
    }

    pub fn annotate(&mut self, op: Op, operands: &[Word]) {
        self.builder.module_mut().annotations.push(instruction(op, None, None, operands));
    }

    /// The constant `value`, as a 32-bit integer.
    pub fn word(&mut self, value: Word) -> Word {
        let ty = self.ty(Ty::I32);
        self.declare(Op::Constant, Some(ty), &[value])
    }

    /// Integers are declared unsigned. It is the operation that says how their bits are meant.
    pub fn ty(&mut self, ty: Ty) -> Word {
        let (op, operands, capability) = match ty {
            Ty::Bool => (Op::TypeBool, vec![], None),
            Ty::I8 => (Op::TypeInt, vec![8, 0], Some(Capability::StorageBuffer8BitAccess)),
            Ty::I16 => (Op::TypeInt, vec![16, 0], Some(Capability::StorageBuffer16BitAccess)),
            Ty::I32 => (Op::TypeInt, vec![32, 0], None),
            Ty::I64 if !self.int64 => return self.ty(Ty::Words(2)),
            Ty::I64 => (Op::TypeInt, vec![64, 0], Some(Capability::Int64)),
            Ty::F16 => (Op::TypeFloat, vec![16], Some(Capability::Float16)),
            Ty::F32 => (Op::TypeFloat, vec![32], None),
            Ty::F64 => (Op::TypeFloat, vec![64], Some(Capability::Float64)),
            Ty::Halves => (Op::TypeVector, vec![self.ty(Ty::F16), 2], None),
            Ty::Words(count) => (Op::TypeVector, vec![self.ty(Ty::I32), count.into()], None),
            Ty::Matrix(role, ..) if self.emulation.is_some() => return self.emulated_matrix(role).0,
            Ty::Matrix(role, factor, [rows, columns]) => {
                let sizes = [Scope::Subgroup as Word, rows.into(), columns.into(), role as Word];
                let mut operands = vec![self.matrix_element(role, factor)];
                operands.extend(sizes.map(|size| self.word(size)));
                (Op::TypeCooperativeMatrixKHR, operands, Some(Capability::CooperativeMatrixKHR))
            }
        };
        self.capabilities.extend(capability);
        // Storage alone would not allow a pointer to these types to be made from an address.
        match ty {
            Ty::I8 => self.require(Capability::Int8),
            Ty::I16 => self.require(Capability::Int16),
            _ => {}
        }
        self.declare(op, None, &operands)
    }

    /// Emits an instruction that has no result.
    pub fn statement(&mut self, op: Op, operands: &[Word]) {
        self.code.push(instruction(op, None, None, operands));
    }

    /// Emits an instruction that has a result, and whose place matters.
    pub fn effect(&mut self, op: Op, ty: Word, operands: &[Word]) -> Word {
        let id = self.id();
        self.code.push(instruction(op, Some(ty), Some(id), operands));
        id
    }

    /// Emits an instruction whose result depends on its operands alone, unless that result is at hand already.
    pub fn pure(&mut self, op: Op, ty: Word, operands: &[Word]) -> Word {
        let key = (op, [&[ty], operands].concat());
        if let Some(&id) = self.computed.iter().rev().find_map(|block| block.get(&key)) {
            return id;
        }
        let id = self.effect(op, ty, operands);
        // See `Val::as_written`.
        if matches!(op, Op::FAdd | Op::FSub | Op::FMul | Op::FDiv) && !self.slow_no_contraction {
            self.annotate(Op::Decorate, &[id, Decoration::NoContraction as Word]);
        }
        if let Some(block) = self.computed.last_mut() {
            block.insert(key, id);
        }
        id
    }

    pub fn local(&mut self, pointer: Word, class: Word) -> Word {
        let id = self.id();
        self.locals.push(instruction(Op::Variable, Some(pointer), Some(id), &[class]));
        id
    }

    pub fn label(&mut self, id: Word) {
        self.code.push(instruction(Op::Label, None, Some(id), &[]));
    }

    /// Starts code that may not run. What it computes is forgotten at [`Self::leave`].
    pub fn enter(&mut self) {
        self.computed.push(HashMap::new());
    }

    pub fn leave(&mut self) {
        self.computed.pop();
    }

    /// Adds a function without parameters.
    fn define(&mut self, id: Word, result: Word, instructions: Vec<Instruction>) {
        let signature = self.declare(Op::TypeFunction, None, &[result]);
        let start = self.id();
        self.builder.module_mut().functions.push(dr::Function {
            def: Some(instruction(Op::Function, Some(result), Some(id), &[0, signature])),
            end: Some(instruction(Op::FunctionEnd, None, None, &[])),
            parameters: Vec::new(),
            // The later labels are among the instructions, which assembles to the same words.
            blocks: vec![dr::Block { label: Some(instruction(Op::Label, None, Some(start), &[])), instructions }],
        });
    }

    fn float_controls(&mut self, main: Word, hardware: &Hardware) {
        let widths = [(16, Capability::Float16), (32, Capability::Shader), (64, Capability::Float64)];
        for ((width, needs), has) in widths.into_iter().zip(hardware.controls) {
            let modes = [
                (has.special_values, ExecutionMode::SignedZeroInfNanPreserve, Capability::SignedZeroInfNanPreserve),
                (has.nearest_even, ExecutionMode::RoundingModeRTE, Capability::RoundingModeRTE),
                (has.subnormals, ExecutionMode::DenormPreserve, Capability::DenormPreserve),
            ];
            for (offered, mode, capability) in modes {
                if offered && self.capabilities.contains(&needs) {
                    self.require(capability);
                    self.builder.execution_mode(main, mode, [width]);
                }
            }
        }
    }

    fn finish(mut self, settings: Settings) -> (Vec<u32>, BTreeSet<Capability>) {
        self.declare_push_constants();
        self.statement(Op::Return, &[]);
        let main = self.id();
        let void = self.declare(Op::TypeVoid, None, &[]);
        let code = self.locals.drain(..).chain(self.code.drain(..)).collect();
        self.define(main, void, code);
        self.capabilities.extend([Capability::Shader, Capability::PhysicalStorageBufferAddresses]);
        self.float_controls(main, settings.hardware);
        let mut memory = MemoryModel::GLSL450;
        if settings.matrices {
            memory = MemoryModel::Vulkan;
            self.require(Capability::VulkanMemoryModel);
            self.builder.extension("SPV_KHR_cooperative_matrix");
        }
        let Self { mut builder, capabilities, interface, .. } = self;
        for (capability, extension) in
            [(Capability::BFloat16TypeKHR, "SPV_KHR_bfloat16"), (Capability::DotProduct, "SPV_KHR_integer_dot_product")]
        {
            if capabilities.contains(&capability) {
                builder.extension(extension);
            }
        }
        capabilities.iter().for_each(|&capability| builder.capability(capability));
        builder.set_version(1, 5);
        builder.memory_model(AddressingModel::PhysicalStorageBuffer64, memory);
        builder.entry_point(ExecutionModel::GLCompute, main, "main", interface);
        builder.execution_mode(main, ExecutionMode::LocalSize, [settings.threads as u32, 1, 1]);
        (builder.module().assemble(), capabilities)
    }
}

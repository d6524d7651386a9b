//! Which instructions run, and where each puts its value.

use super::lanes::{CHUNK, Held};
use super::{Access, BLOCK, Instruction, Op, Program, Value, Varies};
use crate::memory::Reservations;

pub struct Scheduled {
    pub value: Value,
    pub instruction: Instruction,
    /// The bytes of one of its elements, and of one of each operand's.
    pub size: usize,
    pub operand_sizes: [usize; 3],
    /// How the first operand varies.
    pub source: Varies,
    /// An offset in the scratch memory.
    pub register: usize,
    /// A store whose elements the value may be computed into.
    pub home: Option<Access>,
}

impl Op {
    /// Whether its value may be its operand's memory, which it then keeps alive.
    fn may_be_operand(&self) -> bool {
        matches!(self, Self::Spread { .. } | Self::Checked { .. })
    }
}

/// For each value that is needed at all, the last instruction that needs it.
fn last_uses(instructions: &[Instruction], result: Option<Value>) -> Vec<Option<usize>> {
    let mut last = vec![None; instructions.len()];
    result.into_iter().for_each(|result| last[result] = Some(usize::MAX));
    for (value, instruction) in instructions.iter().enumerate().rev() {
        if matches!(instruction.op, Op::Store(_) | Op::Accumulate { .. } | Op::Checked { .. }) {
            last[value] = last[value].max(Some(value));
        }
        let until = if instruction.op.may_be_operand() { last[value] } else { last[value].map(|_| value) };
        let tables = instruction.access().into_iter().flat_map(|access| access.tables.iter().flatten());
        instruction.operands.iter().chain(tables).for_each(|&operand| last[operand] = last[operand].max(until));
    }
    last
}

/// A value may be computed straight into its buffer if nothing else in the program touches that.
fn home(instructions: &[Instruction], value: Value) -> Option<Access> {
    let mut stores = instructions.iter().filter(|each| matches!(each.op, Op::Store(_)) && each.operands == [value]);
    let access = stores.next()?.access()?;
    let all = instructions.iter().filter_map(Instruction::access);
    let alone = all.filter(|other| other.address.buffer == access.address.buffer).count() == 1;
    (alone && access.tables == [None; 3]).then(|| access.clone())
}

/// Drops what nothing uses, and gives each instruction a register that no live value has.
pub fn schedule(instructions: Vec<Instruction>, result: Option<Value>, scratch: &mut Reservations) -> Program {
    // The offset of each register, the value that it holds, and until when.
    let mut registers: Vec<(usize, Value, usize)> = Vec::new();
    let mut steps = Vec::new();
    for (value, until) in last_uses(&instructions, result).into_iter().enumerate() {
        let (Some(until), instruction) = (until, &instructions[value]) else { continue };
        let operand = |position: usize| instruction.operands.get(position).map_or(instruction, |&at| &instructions[at]);
        let size = instruction.dtype.size();
        // Overwriting an operand that dies here keeps a chain of instructions in one register.
        let overwritten = |&(_, held, until): &(usize, Value, usize)| {
            let Instruction { op, dtype, varies, .. } = &instructions[held];
            let alike = dtype.size() == size && *varies == instruction.varies && !op.may_be_operand();
            until == value && alike && matches!(instruction.op, Op::Arithmetic(_))
        };
        let register = if let Op::Const(_) = instruction.op {
            scratch.take::<u64>(CHUNK)
        } else {
            let free = registers.iter().position(overwritten).or(registers.iter().position(|taken| taken.2 < value));
            let number = free.unwrap_or_else(|| {
                // The odd size keeps registers in different sets of the cache.
                registers.push((scratch.take::<u64>(BLOCK + 136), value, until));
                registers.len() - 1
            });
            (registers[number].1, registers[number].2) = (value, until);
            registers[number].0
        };
        let operand_sizes = [0, 1, 2].map(|position| operand(position).dtype.size());
        let source = operand(0).varies;
        let instruction = instruction.clone();
        let home = home(&instructions, value);
        steps.push(Scheduled { value, instruction, size, operand_sizes, source, register, home });
    }
    Program { steps, values: instructions.len(), held: scratch.take::<Held>(instructions.len()), result }
}

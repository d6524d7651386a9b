//! Variables, branches and loops. A value made inside a branch or loop can leave it only through a [`Var`].

use rspirv::spirv::{LoopControl, MemorySemantics, Op, Scope, StorageClass, Word};

use super::module::with;
use super::{Operand, Ty, Val, hidden, int};

/// A variable of one invocation.
#[derive(Clone, Copy)]
pub struct Var {
    id: Word,
    ty: Ty,
}

impl Var {
    pub fn new(initial: Val) -> Self {
        let id = with(|module| {
            let class = StorageClass::Function as Word;
            let ty = module.ty(initial.ty);
            let pointer = module.declare(Op::TypePointer, None, &[class, ty]);
            module.local(pointer, class)
        });
        let variable = Self { id, ty: initial.ty };
        variable.set(initial);
        variable
    }

    pub fn get(self) -> Val {
        Val::new(self.ty, |module, ty| module.effect(Op::Load, ty, &[self.id]))
    }

    pub fn set(self, value: Val) {
        let value = value.of(self.ty);
        with(|module| module.statement(Op::Store, &[self.id, value.id]));
    }
}

fn branch(condition: Val, returns: bool, then: impl FnOnce()) {
    let merge = with(|module| {
        let inside = module.id();
        let merge = module.id();
        module.statement(Op::SelectionMerge, &[merge, 0]);
        module.statement(Op::BranchConditional, &[condition.id, inside, merge]);
        module.label(inside);
        module.enter();
        merge
    });
    then();
    with(|module| {
        module.leave();
        if returns {
            module.statement(Op::Return, &[])
        } else {
            module.statement(Op::Branch, &[merge])
        }
        module.label(merge);
    });
}

/// Runs `then` if the condition holds.
pub fn when(condition: Val, then: impl FnOnce()) {
    match condition.known {
        Some(0) => {}
        Some(_) => then(),
        None => branch(condition, false, then),
    }
}

/// Ends the invocation if the condition holds.
pub fn return_if(condition: Val) {
    if condition.known != Some(0) {
        branch(condition, true, || {});
    }
}

fn looping<T>(control: LoopControl, condition: impl FnOnce() -> (Val, T), body: impl FnOnce(T)) {
    let [header, test, inside, next, merge] = with(|module| [(); 5].map(|()| module.id()));
    with(|module| {
        module.has_loops = true;
        module.statement(Op::Branch, &[header]);
        module.label(header);
        module.statement(Op::LoopMerge, &[merge, next, control.bits()]);
        module.statement(Op::Branch, &[test]);
        module.label(test);
        module.enter();
    });
    let (holds, state) = condition();
    with(|module| {
        module.statement(Op::BranchConditional, &[holds.id, inside, merge]);
        module.label(inside);
    });
    body(state);
    with(|module| {
        module.leave();
        module.statement(Op::Branch, &[next]);
        module.label(next);
        module.statement(Op::Branch, &[header]);
        module.label(merge);
    });
}

/// Runs `body` while `condition` holds.
pub fn repeat(condition: impl FnOnce() -> Val, body: impl FnOnce()) {
    looping(LoopControl::NONE, || (condition(), ()), |()| body());
}

fn counting(control: LoopControl, start: Val, end: Val, step: usize, body: impl FnOnce(Val)) {
    match start.known.zip(end.known) {
        Some((first, end)) if first >= end => {}
        Some((first, end)) if (end - first) as usize <= step => body(start),
        _ => {
            let counter = Var::new(start);
            let test = || {
                let position = counter.get();
                (position.within(end), position)
            };
            looping(control, test, |position| {
                body(position);
                counter.set(position + step);
            });
        }
    }
}

/// Runs `body` for `start`, `start + step` and so on, below `end`. None of them is negative.
pub fn for_range(start: impl Operand, end: impl Operand, step: usize, body: impl FnOnce(Val)) {
    counting(LoopControl::NONE, int(start), int(end), step, body);
}

/// Runs `body` for `0..count`, and tells the driver whether to unroll the loop.
pub fn for_count(count: usize, unroll: bool, body: impl FnOnce(Val)) {
    counting(if unroll { LoopControl::UNROLL } else { LoopControl::DONT_UNROLL }, int(0), int(count), 1, body);
}

/// Whether the driver has ended a loop early. Older lavapipe gives a shader 65,535 steps for all its loops, and then
/// one for each.
pub fn loops_were_cut() -> Val {
    if !with(|module| module.has_loops) {
        return Ty::Bool.zero();
    }
    let steps = Var::new(int(0));
    let wanted = hidden(int(2));
    counting(LoopControl::DONT_UNROLL, int(0), wanted, 1, |step| steps.set(steps.get() * 2 + step + 1));
    !steps.get().equals(4)
}

/// Waits for the whole workgroup, and makes its writes to shared memory visible.
pub fn barrier() {
    with(|module| {
        let mut semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        if module.vulkan_memory {
            semantics |= MemorySemantics::MAKE_AVAILABLE | MemorySemantics::MAKE_VISIBLE;
        }
        let operands = [Scope::Workgroup as Word, Scope::Workgroup as Word, semantics.bits()].map(|w| module.word(w));
        module.statement(Op::ControlBarrier, &operands);
    });
}

/// The scope of all workgroups.
pub(super) fn device_scope() -> Val {
    int(if with(|module| module.vulkan_memory) { Scope::QueueFamily } else { Scope::Device } as u32)
}

/// Orders this invocation's accesses to device memory before it with those after it, for all workgroups.
pub fn fence() {
    let order = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::UNIFORM_MEMORY;
    let operands = [device_scope().id, int(order.bits()).id];
    with(|module| module.statement(Op::MemoryBarrier, &operands));
}

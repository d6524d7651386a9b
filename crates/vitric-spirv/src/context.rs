//! What all kernels share: parameters, their place in the grid, and variables.
//!
//! Kernels do their index arithmetic on [`Dim`]s, whose variables stand for values of the shader. Splitting an index
//! into coordinates and joining it again then cancels before any code is made, and it can be proved that an access is
//! in range, or that neighbouring lanes read neighbouring elements.

use std::cell::RefCell;

use vitric_ir::view::unflatten;
use vitric_ir::{Dim, Result, ensure};
use vitric_plan::Body;

use crate::builder::{self, BuiltIn, Capability, Operand, Pointer, Settings, Ty, Val, builtin, int, return_if};
use crate::{Binding, DIRECT_PARAMETERS, Frugality, Hardware, Parameter, Shader, Source};

/// The shape of a dispatch.
pub struct Launch {
    /// The size of a workgroup: a power of two, and no less than a subgroup.
    pub threads: usize,
    pub groups: Dim,
    /// Whether cooperative matrices are used.
    pub matrices: bool,
    pub method: String,
}

impl Launch {
    /// Enough workgroups of `threads` for `items`, of which each takes `share`.
    pub fn covering(items: &Dim, share: usize, threads: usize) -> Self {
        Self { threads, groups: items.div_ceil(share), matrices: false, method: String::new() }
    }
}

/// One shader, while it is built.
pub struct Context<'a> {
    pub body: &'a Body,
    pub constant: &'a [bool],
    pub textures: &'a [Option<u32>],
    pub bindings: RefCell<Vec<Binding>>,
    pub hardware: &'a Hardware,
    pub frugality: Frugality,
    pub threads: usize,
    /// This invocation's number in its workgroup. A subgroup has consecutive numbers.
    pub thread: Dim,
    /// This workgroup's number.
    pub group: Dim,
    pub variables: RefCell<Vec<Val>>,
    /// What is computed in 32 bits because it fits while no symbol is above `large`.
    pub narrow: RefCell<Vec<Dim>>,
    pub large: i64,
    parameters: RefCell<Vec<Parameter>>,
}

pub fn position_or_push<T: PartialEq>(list: &RefCell<Vec<T>>, item: T) -> usize {
    let mut list = list.borrow_mut();
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

/// [`Dim::typical`] as a count that can be divided by.
pub fn typical(size: &Dim) -> usize {
    size.typical().clamp(1, i32::MAX.into()) as usize
}

/// As [`typical`], for a length that a team shares. Too large a team costs little, and too small a one much.
pub fn typical_length(length: &Dim) -> usize {
    typical(&length.interval().1.min(1024).into()).max(typical(length))
}

/// Whether it can be proved that `size` is a multiple of `factor`.
pub fn divisible(size: &Dim, factor: usize) -> bool {
    size % factor == 0
}

impl Source<'_> {
    /// The size of a workgroup that is as near to `wanted` as the device allows.
    pub(crate) fn threads(&self, wanted: usize) -> usize {
        wanted.next_power_of_two().min(self.hardware.threads).max(self.hardware.subgroup.unwrap_or(1))
    }

    /// The registers that an invocation may count on, in a workgroup of so many.
    pub(crate) fn registers(&self, threads: usize) -> f64 {
        self.hardware.register_budget(threads) as f64 * self.frugality.share()
    }

    /// Builds a shader in which every workgroup runs `main`.
    pub(crate) fn shader(self, launch: Launch, main: impl FnOnce(&Context)) -> Result<Shader> {
        let Self { body, constant, textures, hardware, frugality, .. } = self;
        let Launch { threads, groups, matrices, method } = launch;
        let matrices = matrices && !hardware.emulated_subgroups;
        let (variables, narrow, parameters, bindings) = Default::default();
        let mut cx = Context {
            body,
            constant,
            textures,
            bindings,
            hardware,
            frugality,
            threads,
            thread: Dim::ZERO,
            group: Dim::ZERO,
            variables,
            narrow,
            large: crate::index::large_size(body),
            parameters,
        };
        let (words, needs) = builder::build(Settings { hardware, threads, matrices }, || {
            cx.thread = cx.locate_thread();
            cx.group = cx.locate_group(&groups);
            main(&cx);
            if hardware.software {
                let report = || Pointer { address: cx.parameter(Parameter::CutLoops), writable: true };
                builder::when(builder::loops_were_cut(), || report().store(int(0), int(1)));
            }
        });
        let has_types = hardware.float64 || !needs.contains(&Capability::Float64);
        ensure!(has_types, Unsupported, "the device has no f64 (it lacks shaderFloat64)");
        let (parameters, bindings, narrow) =
            (cx.parameters.into_inner(), cx.bindings.into_inner(), cx.narrow.into_inner());
        Ok(Shader { words, parameters, bindings, groups, narrow, method })
    }
}

impl Context<'_> {
    fn locate_thread(&self) -> Dim {
        let Some(size) = self.hardware.subgroup else {
            return self.variable(builtin(BuiltIn::LocalInvocationIndex), self.threads);
        };
        assert!(self.threads.is_multiple_of(size), "{} invocations are no whole subgroups of {size}", self.threads);
        let [subgroup, lane] = builder::subgroup_and_lane(size);
        self.variable(subgroup, self.threads / size) * size + self.variable(lane, size)
    }

    fn locate_group(&self, groups: &Dim) -> Dim {
        let id = builtin(BuiltIn::WorkgroupId).components();
        let row = self.hardware.groups;
        if groups.at_most(i64::from(row)) {
            return self.variable(id[0], groups);
        }
        self.variable_or_return(id[1] * row + id[0], groups)
    }

    /// The two words of a parameter.
    pub fn parameter(&self, parameter: Parameter) -> Val {
        let position = position_or_push(&self.parameters, parameter);
        match position.checked_sub(DIRECT_PARAMETERS) {
            None => builder::push_constant(position),
            Some(spilt) => {
                let rest = Pointer { address: builder::push_constant(DIRECT_PARAMETERS), writable: false };
                rest.load(Ty::Words(2), int(spilt))
            }
        }
    }

    /// A variable that stands for `value`, which must be in `0..extent`.
    pub fn variable(&self, value: Val, extent: impl Into<Dim>) -> Dim {
        match value.known {
            Some(number) => number.into(),
            None => Dim::var(position_or_push(&self.variables, value), &extent.into()),
        }
    }

    /// As [`Self::variable`], but an invocation whose value is out of range ends here.
    fn variable_or_return(&self, value: Val, extent: &Dim) -> Dim {
        return_if(!value.within(self.index(extent)));
        self.variable(value, extent)
    }

    /// This invocation's number in the whole grid. Those from `count` on end here.
    pub fn invocation(&self, count: &Dim) -> Dim {
        let number = &self.group * self.threads + &self.thread;
        if number.at_most(count - 1) {
            self.pin(&number, count)
        } else {
            self.variable_or_return(self.index(&number), count)
        }
    }

    /// This workgroup's coordinates, if the workgroups make up a `grid` in row-major order.
    pub fn place_in(&self, grid: &[Dim; 3]) -> [Dim; 3] {
        let coordinates = unflatten(self.group.clone(), grid);
        [0, 1, 2].map(|axis| self.pin(&coordinates[axis], &grid[axis]))
    }

    /// Computes an index that is in `0..extent`, and gives one variable for it, which keeps what is made of it small.
    pub fn pin(&self, index: &Dim, extent: &Dim) -> Dim {
        self.variable(self.index(index), extent)
    }

    /// The remainder of an index that is not negative, in a form that shows its range. A test that cannot be proved
    /// needless costs more than its instructions: choosing between a load and 0 waits for the load.
    pub fn remainder(&self, index: &Dim, divisor: usize) -> Dim {
        let rest = index % divisor;
        if Dim::ZERO.at_most(&rest) && rest.at_most(divisor - 1) { rest } else { self.pin(&rest, &divisor.into()) }
    }

    /// An index brought into `0..extent`, and whether it was there already. It must not be negative.
    pub fn clamp(&self, index: &Dim, extent: &Dim) -> (Dim, Val) {
        let inside = self.inside(index, extent);
        (self.variable(inside.select(self.index(index), 0), extent), inside)
    }

    /// Whether an index is in `0..extent`.
    pub fn inside(&self, index: &Dim, extent: &Dim) -> Val {
        if Dim::ZERO.at_most(index) && index.at_most(extent - 1) {
            true.of(Ty::Bool)
        } else {
            self.index(index).within(self.index(extent))
        }
    }

    /// Runs `body` for `start`, `start + step` and so on, below `end`.
    pub fn for_range(&self, start: &Dim, end: &Dim, step: usize, body: impl FnOnce(Dim)) {
        builder::for_range(self.index(start), self.index(end), step, |at| body(self.variable(at, end)));
    }
}

//! A plan as text, for people and for tests. `docs/inspecting.md` describes the notation.

use std::fmt::{self, Write};

use itertools::Itertools;
use vitric_ir::{Dim, Op, WindowAxis};

use crate::{
    Anchor, Attention, Body, BufferId, Conv, Expr, ExprId, Home, Image, Kernel, MatMul, Plan, Reduction, Row, Scales,
    Slot, Step, Strided, Zeros, data_in,
};

const INDENT: usize = 2;

impl Plan {
    /// A buffer's home and number, such as `weight3`.
    pub fn buffer_name(&self, buffer: BufferId) -> String {
        match self.buffers[buffer].home {
            Home::Input(position) => format!("input{position}"),
            Home::Updated(position) => format!("updated{position}"),
            Home::Output(position) => format!("output{position}"),
            Home::Constant(_) => format!("weight{buffer}"),
            Home::Variable(_) => format!("state{buffer}"),
            Home::Arena => format!("temp{buffer}"),
            Home::Carried => format!("carried{buffer}"),
            Home::Signal => format!("signal{buffer}"),
            Home::Row(Row { of, first, alternates: false, .. }) => format!("carried{of}.row(step + {first})"),
            Home::Row(Row { of, first, .. }) => format!("carried{of}.row((step + {first}) % 2)"),
        }
    }

    /// One line for a kernel: its anchor, its space, and the buffers that it reads and writes.
    pub fn summary(&self, kernel: &Kernel) -> String {
        let Body { space, anchor, slots, .. } = &kernel.body;
        let names = |written: bool| {
            let chosen = (0..slots.len()).filter(|&slot| kernel.body.writes(slot) == written);
            chosen.map(|slot| self.buffer_name(kernel.buffers[slot])).unique().join(", ")
        };
        let over = if anchor.depth() == 1 { String::new() } else { format!(" over {}", anchor.depth()) };
        format!("{} [{}]{over} ({}) -> {}", anchor.name(), space.iter().format(", "), names(false), names(true))
    }

    fn write_steps(&self, f: &mut fmt::Formatter<'_>, steps: &[Step], indent: usize) -> fmt::Result {
        let inner = indent + INDENT;
        steps.iter().try_for_each(|step| match step {
            Step::Run(segment) => self.write_segment(f, "run", *segment, indent),
            Step::Call(call) => {
                let operands = call.operands.iter().map(|&(id, _)| self.buffer_name(id)).join(", ");
                let results = call.results.iter().map(|&id| self.buffer_name(id)).join(", ");
                writeln!(f, "{:indent$}{results} = host {:?}({operands})", "", call.custom.name)
            }
            Step::Guard { holds, .. } => writeln!(f, "{:indent$}guard {holds} >= 0", ""),
            Step::ReadSize { signal, symbol, .. } => {
                writeln!(f, "{:indent$}s{symbol} = {}", "", self.buffer_name(*signal))
            }
            Step::If { signal, then, otherwise } => {
                writeln!(f, "{:indent$}if {}:", "", self.buffer_name(*signal))?;
                self.write_steps(f, then, inner)?;
                writeln!(f, "{:indent$}else:", "")?;
                self.write_steps(f, otherwise, inner)
            }
            Step::While { condition, signal, body } => {
                writeln!(f, "{:indent$}loop:", "")?;
                self.write_steps(f, condition, inner)?;
                writeln!(f, "{:inner$}break unless {}", "", self.buffer_name(*signal))?;
                self.write_steps(f, body, inner)
            }
        })
    }

    fn write_segment(&self, f: &mut fmt::Formatter<'_>, verb: &str, segment: usize, indent: usize) -> fmt::Result {
        let steps = self.segments[segment].steps.iter().map(|steps| format!(", for {steps} steps")).join("");
        writeln!(f, "{:indent$}{verb} segment {segment}{steps}:", "")?;
        let first: usize = self.segments[..segment].iter().map(|earlier| earlier.kernels.len()).sum();
        let outer = indent + INDENT;
        let inner = indent + 2 * INDENT;
        for (number, kernel) in (first..).zip(&self.segments[segment].kernels) {
            write!(f, "{:outer$}kernel {number}, wave {}: {}", "", kernel.wave, self.summary(kernel))?;
            if !kernel.origin.operator.is_empty() {
                write!(f, "  # {}", kernel.origin)?;
            }
            writeln!(f)?;
            Listing::of(self, kernel).iter().try_for_each(|line| writeln!(f, "{:inner$}{line}", ""))?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.symbols.iter().enumerate().try_for_each(|(id, symbol)| writeln!(f, "size s{id}: {symbol}"))?;
        let kernels = self.segments.iter().flat_map(|segment| &segment.kernels);
        for &id in kernels.flat_map(|kernel| &kernel.buffers).chain(&self.inputs).chain(&self.outputs).sorted().dedup()
        {
            writeln!(f, "buffer {}: {}[{}]", self.buffer_name(id), self.buffers[id].dtype, self.buffers[id].elements)?;
        }
        self.write_steps(f, &self.steps, 0)?;
        self.undo.iter().try_for_each(|undo| self.write_segment(f, "after a failure, run", undo.restoring, 0))
    }
}

/// The lines of one kernel. An expression stands where it is used, unless it is used twice or by an index.
struct Listing<'a> {
    plan: &'a Plan,
    kernel: &'a Kernel,
    has_own_line: Vec<bool>,
    is_written: Vec<bool>,
    lines: Vec<String>,
}

fn window(axes: &[WindowAxis]) -> String {
    let list = |field: fn(&WindowAxis) -> usize| axes.iter().map(field).join("x");
    let [taps, stride] = [list(|axis| axis.taps), list(|axis| axis.stride)];
    format!(
        "taps {taps}, stride {stride}, dilation {}, before {}",
        list(|axis| axis.dilation),
        list(|axis| axis.before)
    )
}

fn zero_points(points: [i32; 2]) -> String {
    if points == [0; 2] { String::new() } else { format!(", zero points {points:?}") }
}

impl<'a> Listing<'a> {
    fn of(plan: &'a Plan, kernel: &'a Kernel) -> Vec<String> {
        let body = &kernel.body;
        let mut uses = vec![0; body.exprs.len()];
        body.exprs.iter().flat_map(|typed| typed.expr.operands()).chain(body.stored()).for_each(|id| uses[id] += 1);
        let mut has_own_line = uses.into_iter().map(|count| count > 1).collect_vec();
        body.indices().flat_map(data_in).for_each(|id| has_own_line[id] = true);
        let mut listing =
            Self { plan, kernel, has_own_line, is_written: vec![false; body.exprs.len()], lines: Vec::new() };
        listing.anchor(&body.anchor);
        for store in &body.stores {
            let mut line = format!("{} = {}", listing.element(store.slot, &store.index), listing.expr(store.value));
            store.guard.inspect(|&guard| _ = write!(line, " if {}", listing.expr(guard)));
            listing.lines.push(line);
        }
        listing.lines
    }

    /// A buffer, with the dtype that it is taken as if that is not its own.
    fn buffer(&self, slot: Slot) -> String {
        let (id, dtype) = (self.kernel.buffers[slot], self.kernel.body.slots[slot]);
        let name = self.plan.buffer_name(id);
        if self.plan.buffers[id].dtype == dtype { name } else { format!("{name}.{dtype}") }
    }

    fn index(&mut self, index: &Dim) -> String {
        data_in(index).into_iter().for_each(|id| drop(self.expr(id)));
        index.to_string()
    }

    fn element(&mut self, slot: Slot, index: &Dim) -> String {
        format!("{}[{}]", self.buffer(slot), self.index(index))
    }

    fn expr(&mut self, id: ExprId) -> String {
        let typed = &self.kernel.body.exprs[id];
        if self.is_written[id] {
            return format!("%{id}");
        }
        let mut call = |name: String, operands: &[ExprId]| {
            format!("{name}({})", operands.iter().map(|&operand| self.expr(operand)).join(", "))
        };
        let text = match typed.expr {
            Expr::Const(value) if typed.dtype == vitric_ir::DType::F32 => return format!("{:?}", value.float() as f32),
            Expr::Const(value) => return value.to_string(),
            Expr::Result(number) => return format!("r{number}"),
            Expr::Index(ref index) => self.index(index),
            Expr::Load { slot, ref index } => self.element(slot, index),
            Expr::Unary(function, x) => call(Op::from(function).name(), &[x]),
            Expr::Binary(function, a, b) => call(Op::from(function).name(), &[a, b]),
            Expr::Compare(relation, a, b) => call(Op::from(relation).name(), &[a, b]),
            Expr::Select(condition, a, b) => call("select".into(), &[condition, a, b]),
            Expr::Convert(x) => call(typed.dtype.to_string(), &[x]),
            Expr::Narrow(dtype, x) => call(format!("round_to_{dtype}"), &[x]),
            Expr::Checked { index, ref size, wrap, check } => {
                let name = [if check.is_some() { "checked" } else { "confined" }, if wrap { "_signed" } else { "" }];
                format!("{}({}, below {size})", name.concat(), self.expr(index))
            }
        };
        if !self.has_own_line[id] {
            return text;
        }
        self.is_written[id] = true;
        self.lines.push(format!("%{id} = {text}"));
        format!("%{id}")
    }

    fn strided(&self, Strided { slot, offset, strides }: &Strided) -> String {
        let start = if *offset == 0 { String::new() } else { format!(" from {offset}") };
        format!("{}{start} by [{}]", self.buffer(*slot), strides.iter().format(", "))
    }

    fn image(&self, Image { pixels, size: [height, width], channels, window: axes }: &Image) -> String {
        format!("{}, image [{height}, {width}, {channels}], {}", self.strided(pixels), window(axes))
    }

    fn reduction(&mut self, Reduction { combine, value }: &Reduction) -> String {
        let name = if *combine == vitric_ir::Combine::Sum { "sum".into() } else { Op::from(combine.binary()).name() };
        format!("{name}({})", self.expr(*value))
    }

    /// Lists reductions that may each use the results before them.
    fn reductions(&mut self, reductions: &[Reduction], along: &str) {
        for (number, reduction) in reductions.iter().enumerate() {
            let line = format!("r{number} = {} along {along}", self.reduction(reduction));
            self.lines.push(line);
        }
    }

    fn scales(&self, &Scales { scales, zeros, group, in_integers }: &Scales) -> String {
        let zeros = match zeros {
            Zeros::Uniform(zero) => zero.to_string(),
            Zeros::Table(slot) => self.buffer(slot).to_string(),
        };
        let sums = if in_integers { ", in integers" } else { "" };
        format!(", scales {} and zeros {zeros} for groups of {group}{sums}", self.buffer(scales))
    }

    fn product(&mut self, product: &MatMul) {
        let MatMul { a, b, scales, siblings, prologue, .. } = product;
        let mut left = self.strided(a);
        if let Some(prologue) = prologue {
            self.reductions(&prologue.reductions, "the depth");
            let line = format!("left = {}", self.expr(prologue.value));
            self.lines.push(line);
            left = "left".into();
        }
        let rights = [(b, scales)].into_iter().chain(siblings.iter().map(|sibling| (&sibling.b, &sibling.scales)));
        for (number, (right, scales)) in rights.enumerate() {
            let scaled = scales.as_ref().map_or(zero_points(product.zero_points), |scales| self.scales(scales));
            self.lines.push(format!("r{number} = matmul({left}, {}{scaled})", self.strided(right)));
        }
    }

    fn anchor(&mut self, anchor: &Anchor) {
        let rank = self.kernel.body.space.len();
        let last = format!("i{}", rank.saturating_sub(1));
        let ranges = |sizes: &[Dim]| (rank..).zip(sizes).map(|(axis, size)| format!("i{axis} < {size}")).join(", ");
        let line = match anchor {
            Anchor::Map => return,
            Anchor::MatMul(product) => return self.product(product),
            Anchor::Rows(reductions) => return self.reductions(reductions, &last),
            Anchor::Accumulate { over, combine } => {
                format!("joined by {} for {}:", vitric_ir::Op::from(combine.binary()).name(), ranges(over))
            }
            Anchor::Reduce { over, reduction } => format!("r0 = {} for {}", self.reduction(reduction), ranges(over)),
            Anchor::Segments { bounds, reduction, .. } => {
                let [start, end] = bounds.map(|bound| self.expr(bound));
                format!("r0 = {} for i2 from {start} up to {end}", self.reduction(reduction))
            }
            Anchor::ArgReduce { length, value, greatest, .. } => {
                let name = if *greatest { "argmax" } else { "argmin" };
                format!("r0 = {name}({}) for {}", self.expr(*value), ranges(std::slice::from_ref(length)))
            }
            Anchor::Scan(reduction) => format!("r0 = running {} along {last}", self.reduction(reduction)),
            Anchor::Sort { key, descending, .. } => {
                format!("r0 = argsort({}) {} {last}", self.expr(*key), if *descending { "down" } else { "up" })
            }
            Anchor::Fourier { points, real, imaginary, inverse } => {
                let parts = [real].into_iter().chain(imaginary).map(|&part| self.expr(part)).join(", ");
                format!(
                    "r0 = {}({parts}) for {}",
                    if *inverse { "ifft" } else { "fft" },
                    ranges(std::slice::from_ref(points))
                )
            }
            Anchor::Conv(conv) | Anchor::Depthwise(conv) => {
                let Conv { image, weights, groups, zero_points: points } = conv;
                let image = self.image(image);
                let weights = self.strided(weights);
                format!("r0 = conv({image}, {weights}, groups {groups}{})", zero_points(*points))
            }
            Anchor::Pool { image, combine } => {
                format!("r0 = pool({}, {})", self.image(image), Op::from(combine.binary()).name())
            }
            Anchor::Attention(Attention {
                query, key, value, depth, sharing, score, causal, margins, safe, ..
            }) => {
                let (query, key) = (self.strided(query), self.strided(key));
                self.lines.push(format!("r1 = dot({query}, {key}, depth {depth}, {sharing} query heads a key head)"));
                let flags = [(causal, ", causal"), (safe, ", safe")].map(|(&on, text)| if on { text } else { "" });
                let margins = margins.map(|ends| format!(", margins {}", ends.map(|end| self.expr(end)).join(" and ")));
                let flags = flags.concat() + &margins.unwrap_or_default();
                format!("r0 = attend({}, {}{flags})", self.expr(*score), self.strided(value))
            }
        };
        self.lines.push(line);
    }
}

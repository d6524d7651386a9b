//! A recurrence is one segment that a device runs again and again, with no copy and no turn of the host between steps.
//!
//! Its kernels see each sequence, state and output as a [`Home::Row`], which moves on by one row with every step:
//!
//! ```text
//! a sequence:                 read row t                        of T rows
//! a state that is an output:  read row t, write row t + 1       of T + 1
//! any other state:            read row t % 2, write the other   of 2
//! any other output:           write row t                       of T
//! ```

use itertools::{Itertools, izip};
use vitric_ir::{Dim, Node, Type, Value, view};

use super::Planner;
use super::access::Storage;
use crate::{BufferId, Home, ROW_ALIGNMENT, Row};

/// A buffer of rows.
#[derive(Clone)]
struct Rows<'a> {
    buffer: BufferId,
    row: &'a Type,
    /// The elements from one to the next.
    pitch: Dim,
    /// Whether there are only two, which take turns.
    alternates: bool,
}

impl Rows<'_> {
    /// Where one row lies.
    fn one(&self, number: &Dim) -> Storage {
        let number = if self.alternates { number % 2 } else { number.clone() };
        Storage {
            buffer: self.buffer,
            index: number * &self.pitch + Storage::dense(self.buffer, &self.row.shape).index,
        }
    }

    /// Where a value of this `shape` lies, whose rows are those from `first` on.
    fn all(&self, first: usize, shape: &[Dim]) -> Storage {
        let at = Dim::vars(shape);
        Storage { buffer: self.buffer, index: (&at[0] + first) * &self.pitch + view::flatten(&at[1..], &shape[1..]) }
    }
}

impl<'a> Planner<'a> {
    fn new_rows(&mut self, like: Value, count: Option<Dim>) -> Rows<'a> {
        let row = self.ty(like);
        let together = ROW_ALIGNMENT / row.dtype.size();
        let pitch = row.elements().div_ceil(together) * together;
        let whole = Type::new(row.dtype, vec![count.clone().unwrap_or(2.into()), pitch.clone()]);
        Rows { buffer: self.buffer(&whole, Home::Carried), row, pitch, alternates: count.is_none() }
    }

    /// The buffer that is row `first` in the first step.
    fn moving(&mut self, rows: &Rows, first: usize) -> BufferId {
        let row = Row { of: rows.buffer, first, pitch: rows.pitch.clone(), alternates: rows.alternates };
        self.buffer(rows.row, Home::Row(row))
    }

    pub(super) fn recur(&mut self, node: &'a Node, states: usize) {
        let body = &node.regions[0];
        let steps = self.shape(node.operands[states])[0].clone();
        let (next, outputs) = body.results.split_at(states);
        let mut given = Vec::new();
        for (position, (&operand, &parameter)) in izip!(&node.operands, &body.parameters).enumerate() {
            let count = match next.get(position) {
                Some(next) => outputs.contains(next).then(|| &steps + 1),
                None => Some(steps.clone()),
            };
            let rows = self.new_rows(parameter, count);
            let place = if position < states { rows.one(&Dim::ZERO) } else { rows.all(0, self.shape(operand)) };
            self.write(operand, &place);
            given.push(rows);
        }
        self.flush();
        for (&parameter, rows) in izip!(&body.parameters, &given) {
            let buffer = self.moving(rows, 0);
            self.assign(parameter, buffer);
        }
        let mut written = izip!(next, &given).map(|(&value, rows)| (value, rows.clone(), 1)).collect_vec();
        for &output in outputs.iter().filter(|output| !next.contains(output)).unique() {
            written.push((output, self.new_rows(output, Some(steps.clone())), 0));
        }
        let (run, ()) = self.region(body, |planner| {
            for (value, rows, first) in &written {
                let buffer = planner.moving(rows, *first);
                planner.write(*value, &Storage::dense(buffer, planner.shape(*value)));
            }
            planner.run_segment();
        });
        self.steps.extend(run);
        self.plan.segments.last_mut().expect("the body is a segment").steps = Some(steps.clone());
        for (position, (&result, value)) in izip!(&node.results, &body.results).enumerate() {
            let place = if position < states {
                given[position].one(&steps)
            } else {
                let (_, rows, first) = written.iter().find(|(own, ..)| own == value).expect("each output is written");
                rows.all(*first, self.shape(result))
            };
            self.facts_mut(result).ready = self.tick();
            self.remember(result, place);
        }
    }
}

//! The FFT of each row of a tensor.
//!
//! ```text
//! for each few rows, in parallel
//!     compute their real and imaginary parts
//!     transform each:  in four steps or, if its length has a large prime factor, through Bluestein's convolution
//!     the wanted frequencies go through the epilogue
//! ```
//!
//! The inverse transform is the forward one with the two parts swapped, before and after.

mod bluestein;
mod four_step;
mod stockham;

use std::cell::Cell;
use std::f64::consts::TAU;
use std::ops::Range;

use bluestein::Bluestein;
use four_step::FourStep;
use once_cell::race::OnceBox;
use vitric_ir::Dim;
use vitric_plan::ExprId;

use crate::frame::{Binder, Frame, Launch, chunks, extent};
use crate::grid::Grid;
use crate::simd::{Isa, Routine, Vector};
use crate::vm::{BLOCK, Compiler, FULL, Program, View};

/// The real and the imaginary parts of a row.
type Parts<'a> = [&'a mut [f32]; 2];

/// The point on the unit circle that lies so many steps clockwise, out of so many. It is exact on the axes.
fn root(step: usize, steps: usize) -> [f32; 2] {
    let step = step % steps;
    match (4 * step / steps, 4 * step % steps) {
        (quarter, 0) => [[1.0, 0.0], [0.0, -1.0], [-1.0, 0.0], [0.0, 1.0]][quarter],
        _ => {
            let (sine, cosine) = (-TAU * step as f64 / steps as f64).sin_cos();
            [cosine as f32, sine as f32]
        }
    }
}

/// Transforms a row in place, with room to work in.
struct InFourSteps<'a> {
    transform: &'a FourStep,
    memory: Cell<Option<(Parts<'a>, &'a mut [f32])>>,
}

impl Routine for InFourSteps<'_> {
    #[inline(always)]
    unsafe fn run<V: Vector>(&self) {
        if let Some((row, room)) = self.memory.take() {
            self.transform.run::<V>(row, room);
        }
    }
}

impl FourStep {
    fn apply(&self, isa: Isa, [real, imaginary]: Parts, room: &mut [f32]) {
        let routine = InFourSteps { transform: self, memory: Cell::new(Some(([real, imaginary], room))) };
        // SAFETY: the routine touches only its slices.
        unsafe { isa.run(&routine) }
    }
}

enum Method {
    Direct(FourStep),
    Convolution(Bluestein),
}

pub struct Fourier {
    points: usize,
    inverse: bool,
    /// The rows, the parts of each that are stored, and their frequencies.
    shape: [usize; 3],
    real: Program,
    imaginary: Option<Program>,
    stores: Program,
    /// Its tables are made at the first launch, when it is known that the far larger scratch memory could be had.
    method: OnceBox<Method>,
    /// The rows that are taken together, and the offset in the scratch memory of their parts.
    height: usize,
    rows: usize,
    /// The offset and the length of the room that a transform works in.
    room: (usize, usize),
}

impl Fourier {
    pub fn bind(binder: &mut Binder, points: &Dim, real: ExprId, imaginary: Option<ExprId>, inverse: bool) -> Self {
        let (space, points, lanes) = (binder.space(), extent(points), binder.isa.lanes());
        let rank = space.len();
        let input = Grid::new(&[&space[..], &[points]].concat(), 0..rank - 2, rank..rank + 1);
        let height = (BLOCK / 2 / points.max(1)).max(1);
        let room = if FourStep::suits(points) { FourStep::room(points, lanes) } else { Bluestein::room(points, lanes) };
        Self {
            shape: [space[..rank - 2].iter().product(), space[rank - 2], space[rank - 1]],
            real: Compiler::new(binder, &input, FULL).value(real),
            imaginary: imaginary.map(|part| Compiler::new(binder, &input, FULL).value(part)),
            stores: Compiler::new(binder, &Grid::of_rows(&space), FULL).stores(),
            method: OnceBox::new(),
            rows: binder.scratch.take::<f32>(2 * height * points.max(1)),
            room: (binder.scratch.take::<f32>(room), room),
            points,
            inverse,
            height,
        }
    }

    /// # Safety
    /// The rows must exist, be at most `height`, and be those of no other task.
    unsafe fn task(&self, frame: &Frame, method: &Method, rows: Range<usize>) {
        let (points, [_, parts, wanted]) = (self.points, self.shape);
        let pitch = points.max(1);
        // SAFETY: `bind` reserved both parts of each row, and the room. Each block lies in its grid.
        unsafe {
            let all = frame.slice_mut(frame.own::<f32>(self.rows), 2 * rows.len() * pitch);
            if self.imaginary.is_none() || points == 0 {
                all.fill(0.0);
            }
            for (part, program) in [&self.real].into_iter().chain(&self.imaginary).enumerate() {
                for columns in chunks(0..points, BLOCK) {
                    let values = program.run(frame, &[rows.clone(), columns.clone()], &[]);
                    for row in 0..rows.len() {
                        all[(2 * row + part) * pitch..][columns.clone()]
                            .copy_from_slice(frame.slice(values.row(row), columns.len()));
                    }
                }
            }
            let room = frame.slice_mut(frame.own::<f32>(self.room.0), self.room.1);
            for row in all.chunks_exact_mut(2 * pitch) {
                let (real, imaginary) = row.split_at_mut(pitch);
                let row = if self.inverse { [imaginary, real] } else { [real, imaginary] };
                match method {
                    Method::Direct(transform) => transform.apply(frame.isa, row, room),
                    Method::Convolution(transform) => transform.apply(frame.isa, row, room),
                }
            }
            let results = View::new(all.as_mut_ptr(), 2 / parts * pitch);
            for columns in chunks(0..wanted, BLOCK / 2) {
                let block = [parts * rows.start..parts * rows.end, columns.clone()];
                self.stores.run(frame, &block, &[results.from::<f32>(0, columns.start)]);
            }
        }
    }
}

impl Launch for Fourier {
    unsafe fn launch(&self, frame: &Frame) {
        let method = self.method.get_or_init(|| {
            Box::new(match FourStep::suits(self.points) {
                true => Method::Direct(FourStep::new(self.points, frame.isa.lanes())),
                false => Method::Convolution(Bluestein::new(self.points, frame.isa)),
            })
        });
        // SAFETY: each task has its own rows.
        unsafe {
            frame.ranges(self.shape[0], 2 * self.points, &|frame, rows| {
                chunks(rows, self.height).for_each(|rows| self.task(frame, method, rows));
            });
        }
    }
}

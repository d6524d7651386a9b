//! What a kernel is given: a [`Binder`] when the sizes become known, and a [`Frame`] each time it runs.
//!
//! # Why kernels stay within their memory
//!
//! A frame *fits* a kernel if it has the instruction set and the threads that the kernel was bound for, each buffer at
//! its bound size, and all that the binder reserved, and if only this kernel's tasks write any of that while it runs.
//! Every `unsafe fn` that takes a frame requires one that fits. The contracts of the kernels then rest on three facts:
//!
//! - **Tensors.** At each point of a kernel's space, the plan's indices lie within their buffers. An index that comes
//!   from data is first replaced by one that does. Different points store to different elements.
//! - **Scratch memory.** Each thread has its own, and each reservation in it belongs to one part of one kernel.
//! - **Shared memory.** A reservation is written in one round of tasks, in pieces that do not overlap, and is read only
//!   in later rounds.
//!
//! The tests run in the [`crate::checked`] mode, which tests the ranges in these contracts before each use.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use vitric_ir::{DType, Dim};
use vitric_plan::{Body, BufferId, Slot};

use crate::checked::{self, Bounds, Check, Footprint};
use crate::memory::Reservations;
use crate::pool::Pool;
use crate::simd::{Isa, Routine};

/// The positions in [`Frame::buffers`] of the memory that a kernel's threads share, of the packed weights, and of
/// the first of the plan's buffers.
pub const SHARED: usize = 0;
pub const PACKED: usize = 1;
pub const FIRST_BUFFER: usize = 2;

/// A place in memory, which stays right when a buffer moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub buffer: usize,
    pub offset: isize,
}

/// A size from which the symbols have been removed.
pub fn extent(size: &Dim) -> usize {
    size.offset().max(0) as usize
}

/// Prepares one kernel for one set of sizes.
pub struct Binder<'a> {
    pub isa: Isa,
    pub threads: usize,
    /// Whether the kernel runs in every step of a recurrence.
    pub is_step: bool,
    /// The body, without symbols.
    pub body: &'a Body,
    pub buffers: &'a [BufferId],
    /// For each of the plan's buffers.
    pub biases: &'a [i32],
    /// Whether each slot has no elements.
    pub empty: Vec<bool>,
    /// Memory that each thread has to itself.
    pub scratch: Reservations,
    pub shared: Reservations,
    /// Only in the checked mode.
    pub bounds: Option<Bounds>,
}

impl Binder<'_> {
    /// Binds another body that has the same slots.
    pub fn with_body<T>(&mut self, body: &Body, bind: impl FnOnce(&mut Binder) -> T) -> T {
        let (scratch, shared) = (std::mem::take(&mut self.scratch), std::mem::take(&mut self.shared));
        let mut other =
            Binder { body, empty: self.empty.clone(), scratch, shared, bounds: self.bounds.take(), ..*self };
        let bound = bind(&mut other);
        (self.scratch, self.shared, self.bounds) = (other.scratch, other.shared, other.bounds);
        bound
    }

    pub fn space(&self) -> Vec<usize> {
        self.body.space.iter().map(extent).collect()
    }

    pub fn dtype(&self, slot: Slot) -> DType {
        self.body.slots[slot]
    }

    /// What the bytes in a slot are above its elements, as [`crate::unsigned`] decides.
    pub fn bias(&self, slot: Slot) -> i32 {
        self.biases[self.buffers[slot]]
    }

    pub fn address(&self, slot: Slot, element: isize) -> Address {
        Address { buffer: FIRST_BUFFER + self.buffers[slot], offset: element * self.dtype(slot).size() as isize }
    }

    /// Room for `count` values that all threads can reach.
    pub fn share<T>(&mut self, count: usize) -> Address {
        Address { buffer: SHARED, offset: self.shared.take::<T>(count) as isize }
    }

    /// Notes that the kernel reads this padding, which it owns and never moves.
    pub fn lend_padding<T>(&mut self, padding: &[T]) {
        self.bounds.iter_mut().for_each(|bounds| bounds.add_padding(padding));
    }

    /// Whether the kernel stores to the buffer in this slot.
    pub fn overwrites(&self, slot: Slot) -> bool {
        self.body.stores.iter().any(|store| self.buffers[store.slot] == self.buffers[slot])
    }
}

/// A kernel that is ready to run at one set of sizes.
pub trait Launch: Send {
    /// # Safety
    /// The frame must fit the kernel, as the module describes.
    unsafe fn launch(&self, frame: &Frame);

    /// For each thread, the bytes of the packed weights that it reads first.
    fn first_read(&self, _isa: Isa, _threads: usize) -> Option<Vec<Range<usize>>> {
        None
    }
}

/// A check that failed. The least is reported, so that the message does not depend on the threads' timing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Failure {
    pub check: usize,
    pub position: [usize; 2],
    pub index: i64,
}

/// The memory and the threads of one run.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub isa: Isa,
    pub pool: &'a Pool,
    pub buffers: &'a [*mut u8],
    /// This thread's own memory. The next thread's starts `scratch_bytes` later.
    pub scratch: *mut u8,
    pub scratch_bytes: usize,
    pub failure: &'a Mutex<Option<Failure>>,
    /// The memory that the kernel may touch, in the checked mode.
    pub bounds: Option<&'a Bounds>,
}

struct Disjoint<T>(T);

// SAFETY: only `Frame::tasks` makes one, whose contract is that no task writes what another touches.
unsafe impl<T> Sync for Disjoint<T> {}

impl Frame<'_> {
    #[inline(always)]
    pub fn at<T>(&self, address: Address) -> *mut T {
        self.buffers[address.buffer].wrapping_offset(address.offset).cast()
    }

    #[inline(always)]
    pub fn own<T>(&self, offset: usize) -> *mut T {
        self.scratch.wrapping_add(offset).cast()
    }

    /// Another thread's frame, from that of the first.
    #[inline(always)]
    pub fn of_thread(&self, thread: usize) -> Self {
        Self { scratch: self.own(thread * self.scratch_bytes), ..*self }
    }

    /// In the checked mode, tests the ranges that `footprint` names. Otherwise it does nothing.
    #[inline(always)]
    pub fn check(&self, footprint: impl FnOnce(&Check)) {
        #[cold]
        #[inline(never)]
        fn apart(check: &Check, footprint: impl FnOnce(&Check)) {
            footprint(check);
        }
        if checked::ENABLED
            && let Some(bounds) = self.bounds
        {
            apart(&Check { frame: self, bounds }, footprint);
        }
    }

    /// Runs a routine with the frame's instruction set.
    ///
    /// # Safety
    /// Its footprint must be memory that this task may touch.
    #[inline(always)]
    pub unsafe fn run(&self, routine: &(impl Routine + Footprint)) {
        self.check(|check| routine.footprint(check));
        // SAFETY: the footprint is all that the routine reads and writes.
        unsafe { self.isa.run(routine) }
    }

    /// # Safety
    /// `start` must lead to `count` aligned values in the kernel's memory, which nothing writes while the slice lives.
    #[inline(always)]
    pub unsafe fn slice<'s, T>(&self, start: *const T, count: usize) -> &'s [T] {
        self.check(move |check| check.reads("a slice", start, count));
        // SAFETY: the contract is that of the function below, since a kernel's memory is always initialised.
        unsafe { std::slice::from_raw_parts(start, count) }
    }

    /// # Safety
    /// As for [`Self::slice`], and nothing else may read the values either.
    #[inline(always)]
    pub unsafe fn slice_mut<'s, T>(&self, start: *mut T, count: usize) -> &'s mut [T] {
        self.check(move |check| check.writes("a slice", start, count));
        // SAFETY: as in `slice`.
        unsafe { std::slice::from_raw_parts_mut(start, count) }
    }

    pub fn fail(&self, failure: Failure) {
        let mut least = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        *least = Some(least.map_or(failure, |other| other.min(failure)));
    }

    /// Runs `count` tasks, each with the frame of its thread.
    ///
    /// # Safety
    /// No task may write what another reads or writes, apart from the scratch memory of its thread.
    pub unsafe fn tasks(&self, count: usize, task: &dyn Fn(&Frame, usize)) {
        let job = &Disjoint((self, task));
        self.pool.run(count, &move |thread, number| {
            let &Disjoint((frame, task)) = job;
            task(&frame.of_thread(thread), number);
        });
    }

    /// Shares out `count` items, each of which is about `cost` elements of work.
    ///
    /// # Safety
    /// No item may write what another reads or writes, apart from the scratch memory of its thread.
    pub unsafe fn ranges(&self, count: usize, cost: usize, task: &dyn Fn(&Frame, Range<usize>)) {
        const WORTH_A_TASK: usize = 4096;
        let tasks = (count.saturating_mul(cost) / WORTH_A_TASK).clamp(1, 8 * self.pool.threads()).min(count);
        // SAFETY: the tasks are the pieces of `0..count`, which do not overlap, so they share nothing that their items
        // do not.
        unsafe { self.tasks(tasks, &|frame, number| task(frame, part(count, tasks, number))) }
    }
}

/// One of `parts` nearly equal pieces of `0..count`.
#[inline]
pub fn part(count: usize, parts: usize, number: usize) -> Range<usize> {
    count * number / parts..count * (number + 1) / parts
}

/// Cuts a range into pieces of `size`, of which the last may be shorter.
#[inline]
pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

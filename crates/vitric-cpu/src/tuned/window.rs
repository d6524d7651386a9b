//! Where the rows of a tile find their operand: in a matrix, or in the windows of an image, which is read in place.

use std::ops::Range;

use vitric_plan::Image;

use super::tile::{HEIGHT, Offsets, evenly};
use crate::frame::{Frame, extent};
use crate::grid::Walk;

/// What a microkernel needs to find one tile's segments.
#[derive(Clone, Copy)]
pub struct Source {
    pub base: *const u8,
    pub segments: *const Offsets,
}

/// One spatial axis of an image and its window.
#[derive(Clone, Copy)]
pub struct Axis {
    pub size: isize,
    pub outputs: usize,
    pub taps: isize,
    pub stride: isize,
    pub dilation: isize,
    pub before: isize,
    /// The bytes between neighbouring pixels.
    pub pitch: isize,
}

impl Axis {
    /// The image's two axes, given its strides in bytes.
    pub fn pair(image: &Image, strides: &[isize]) -> [Self; 2] {
        [0, 1].map(|axis| {
            let window = &image.window[axis];
            Self {
                size: extent(&image.size[axis]) as isize,
                outputs: extent(&window.output),
                taps: window.taps as isize,
                stride: window.stride as isize,
                dilation: window.dilation as isize,
                before: window.before as isize,
                pitch: strides[axis + 1],
            }
        })
    }

    /// Where the first tap of an output meets the image.
    #[inline(always)]
    pub fn first(&self, output: usize) -> isize {
        output as isize * self.stride - self.before
    }

    #[inline(always)]
    pub fn holds(&self, position: isize) -> bool {
        (position as usize) < self.size as usize
    }

    /// Whether these outputs exist, and meet no padding.
    pub fn clear(&self, outputs: Range<usize>) -> bool {
        let last = self.first(outputs.end - 1) + (self.taps - 1) * self.dilation;
        outputs.end <= self.outputs && self.first(outputs.start) >= 0 && last < self.size
    }
}

pub struct Windows {
    image_pitch: isize,
    axes: [Axis; 2],
    /// Whether a segment is a whole row of the window. Otherwise it is one tap.
    merged: bool,
    /// A segment of padding.
    padding: Vec<u32>,
}

enum Layout {
    Matrix(Walk),
    Windows(Windows),
}

pub struct Rows {
    layout: Layout,
    /// The segments of any tile whose rows are evenly spaced.
    regular: Vec<Offsets>,
}

impl Rows {
    /// Rows of one segment, at the byte offsets of a walk.
    pub fn matrix(rows: Walk) -> Self {
        Self { regular: vec![evenly(rows.stride().unwrap_or(0))], layout: Layout::Matrix(rows) }
    }

    pub fn windows(images: (usize, isize), axes: [Axis; 2], merged: bool, padding: Vec<u32>) -> Self {
        let [y, x] = axes;
        if axes.iter().all(|axis| axis.taps == 1 && axis.clear(0..axis.outputs)) {
            return Self::matrix(Walk::new([images, (y.outputs, y.stride * y.pitch), (x.outputs, x.stride * x.pitch)]));
        }
        let taps = (0..y.taps).flat_map(|row| (0..if merged { 1 } else { x.taps }).map(move |column| (row, column)));
        let regular = taps.map(|(row, column)| {
            evenly(x.stride * x.pitch).map(|pixel| pixel + row * y.dilation * y.pitch + column * x.dilation * x.pitch)
        });
        Self {
            regular: regular.collect(),
            layout: Layout::Windows(Windows { image_pitch: images.1, axes, merged, padding }),
        }
    }

    /// The bytes between rows and their one segment, if they are evenly spaced.
    pub fn even(&self) -> Option<(isize, &[Offsets])> {
        let Layout::Matrix(walk) = &self.layout else { return None };
        Some((walk.stride()?, &self.regular))
    }

    pub fn segments(&self) -> usize {
        self.regular.len()
    }

    /// The words of room that [`Self::locate`] may need for one tile.
    pub fn room(&self) -> usize {
        let patch = match &self.layout {
            Layout::Windows(windows) if windows.merged => windows.padding.len(),
            _ => 0,
        };
        self.segments() * HEIGHT * (size_of::<isize>() / size_of::<u32>() + patch)
    }

    /// # Safety
    /// `origin` must be the operand's, the rows must be one tile of it, and `room` must be [`Self::room`] long.
    #[inline]
    pub unsafe fn locate(&self, frame: &Frame, origin: *const u8, rows: Range<usize>, room: *mut u32) -> Source {
        let regular = |offset| Source { base: origin.wrapping_offset(offset), segments: self.regular.as_ptr() };
        // SAFETY: the room starts with a table of this size.
        let table = unsafe { frame.slice_mut(room.cast::<Offsets>(), self.segments()) };
        match &self.layout {
            Layout::Matrix(walk) => table[0].iter_mut().zip(rows).for_each(|(offset, row)| *offset = walk.offset(row)),
            Layout::Windows(windows) => {
                let [y, x] = &windows.axes;
                let line = rows.start / x.outputs;
                let at = [line / y.outputs, line % y.outputs, rows.start % x.outputs];
                if y.clear(at[1]..at[1] + 1) && x.clear(at[2]..at[2] + rows.len()) {
                    return regular(windows.corner(at).2);
                }
                // SAFETY: patches follow the table.
                unsafe { windows.list(frame, origin, at, rows.len(), table) };
            }
        }
        Source { base: origin, segments: table.as_ptr() }
    }
}

impl Windows {
    /// The top, the left and the byte offset of the window of one output.
    fn corner(&self, [image, row, column]: [usize; 3]) -> (isize, isize, isize) {
        let [y, x] = &self.axes;
        let top = y.first(row);
        let left = x.first(column);
        (top, left, image as isize * self.image_pitch + top * y.pitch + left * x.pitch)
    }

    /// Lists the segments of `count` outputs. One that is padding in part is copied to a patch after the table.
    ///
    /// # Safety
    /// `origin` must be the image's, and the outputs from `at` on must exist. With merged taps, the table must be
    /// followed by room for a patch for each of its entries.
    unsafe fn list(&self, frame: &Frame, origin: *const u8, mut at: [usize; 3], count: usize, table: &mut [Offsets]) {
        let [y, x] = self.axes;
        let distance = |to: *const u32| to.expose_provenance().wrapping_sub(origin.addr()) as isize;
        let padding = distance(self.padding.as_ptr());
        let mut patch = table.as_mut_ptr_range().end.cast::<u32>();
        for row in 0..count {
            let (top, left, corner) = self.corner(at);
            let mut entries = table.iter_mut().map(|offsets| &mut offsets[row]);
            for down in (0..y.taps).map(|tap| tap * y.dilation) {
                let inside = y.holds(top + down);
                let start = corner + down * y.pitch;
                if !self.merged {
                    for (across, entry) in (0..x.taps).map(|tap| tap * x.dilation).zip(&mut entries) {
                        *entry = if inside & x.holds(left + across) { start + across * x.pitch } else { padding };
                    }
                    continue;
                }
                let first = (-left).max(0);
                let end = x.taps.min(x.size - left);
                let Some(entry) = entries.next() else { break };
                *entry = if !inside || first >= end { padding } else { start };
                if inside && first < end && end - first < x.taps {
                    // SAFETY: there is a patch for every segment, and these taps lie in the image.
                    unsafe {
                        frame.slice_mut(patch, self.padding.len()).copy_from_slice(&self.padding);
                        let bytes = ((end - first) * x.pitch) as usize;
                        let taps = frame.slice(origin.wrapping_offset(start + first * x.pitch), bytes);
                        frame.slice_mut(patch.byte_offset(first * x.pitch).cast(), bytes).copy_from_slice(taps);
                        (*entry, patch) = (distance(patch), patch.add(self.padding.len()));
                    }
                }
            }
            at = match at {
                [image, row, column] if column + 1 < x.outputs => [image, row, column + 1],
                [image, row, _] if row + 1 < y.outputs => [image, row + 1, 0],
                [image, ..] => [image + 1, 0, 0],
            };
        }
    }
}

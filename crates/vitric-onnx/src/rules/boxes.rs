//! Boxes in pictures.

use vitric_build::formulas::boxes::{Bins, Sampling, roi_align, roi_pool, survivors};
use vitric_build::{At, MAX, Tensor, stack};
use vitric_ir::{Combine, DType, Dim};

use super::{Maybe, choice, expect_length};
use crate::sizes::single;

rules! { call;
    "NonMaxSuppression"(boxes: Tensor, scores: Tensor, most: Maybe, overlap: Maybe, least_score: Maybe; center_point_box: bool) => {
        let [most, overlap, least_score] = [most, overlap, least_score].map(|it| it.filter(|it| it.elements() != 0).map(single).transpose());
        let (most, overlap) = (most?.unwrap_or(call.cx.scalar(DType::I64, 0)), overlap?.unwrap_or(call.cx.scalar(DType::F32, 0)));
        let [near, far] = boxes.ranked(3..=3)?.float().chunks(2);
        let (start, end) = if center_point_box { (near - far * 0.5, near + far * 0.5) } else { (near.min(far), near.max(far)) };
        let corners = vitric_build::concat(&[start, end], 2)?;
        // Only as many boxes of each class are compared as the class with most above the threshold has.
        let least_score = least_score?;
        let above = least_score.map(|least| scores.gt(least).cast(DType::I64).sum(&[2]).reduce_all(MAX).max(0));
        let count = above.map_or(scores.size(2), |above| above.read_size(0, scores.size(2).interval().1));
        let order = scores.ranked(3..=3)?.arg_sort(2, true).narrow(2, 0, count);
        let shape = [order.shape(), vec![4.into()]].concat();
        let at = Dim::vars(&shape);
        let sorted = corners.gather(shape, vec![At::Mapped(at[0].clone()), At::Index(order.unsqueeze(3)), At::Mapped(at[3].clone())]);
        let kept = survivors(sorted.merge(0..2), overlap)?.reshape(order.shape());
        let kept = least_score.map_or(kept, |least| kept & scores.take_along(2, order).gt(least));
        let kept = kept & kept.cast(DType::I64).scan(Combine::Sum, 2).le(most);
        let found = kept.true_positions(&kept.count_true());
        let places = found.unravel(&order.shape());
        stack(&[places[0], places[1], order.flatten().take(0, found)], 1)?
    };
    "RoiAlign"(
        x: Tensor, boxes: Tensor, images: Tensor; mode: &str = "avg", output_height: usize = 1, output_width: usize = 1,
        sampling_ratio: i64 = 0, spatial_scale: f64 = 1.0, coordinate_transformation_mode: Option<&str>
    ) => {
        let coordinates = coordinate_transformation_mode.unwrap_or(if call.opset < 16 { "output_half_pixel" } else { "half_pixel" });
        let sampling = Sampling {
            points: sampling_ratio,
            is_aligned: choice("coordinate_transformation_mode", coordinates, &[("half_pixel", true), ("output_half_pixel", false)])?,
            takes_greatest: choice("mode", mode, &[("avg", false), ("max", true)])?,
        };
        let bins = Bins { scale: spatial_scale, counts: [output_height.into(), output_width.into()] };
        roi_align(x.ranked(4..=4)?, images.ranked(1..=1)?, boxes.ranked(2..=2)?, &bins, sampling).cast(x.dtype())
    };
    "MaxRoiPool"(x: Tensor, rois: Tensor; pooled_shape: Vec<usize>, spatial_scale: f64 = 1.0) => {
        expect_length("pooled_shape", &pooled_shape, 2)?;
        let bins = Bins { scale: spatial_scale, counts: [0, 1].map(|side| pooled_shape[side].into()) };
        roi_pool(x.ranked(4..=4)?, rois.ranked(2..=2)?, &bins).cast(x.dtype())
    };
}

//! torchvision's own operators.

use vitric_build::formulas::boxes::{Bins, Sampling, roi_align, roi_pool, survivors};
use vitric_build::formulas::product::matmul;
use vitric_build::formulas::sample::{Axis, sample};
use vitric_build::{At, Tensor};
use vitric_ir::{DType, Dim};

rules! { cx;
    "torchvision::nms"(dets: Tensor, scores: Tensor, iou_threshold: f64) => {
        let order = scores.arg_sort(0, true);
        let kept = survivors(dets.take(0, order).float().unsqueeze(0), cx.scalar(DType::F64, iou_threshold))?.flatten();
        let count = kept.count_true();
        cx.kept_boxes.borrow_mut().push(count.clone());
        order.take(0, kept.true_positions(&count))
    };
    "torchvision::roi_align"(
        x: Tensor, rois: Tensor, spatial_scale: f64, pooled_height: Dim, pooled_width: Dim, sampling_ratio: i64,
        aligned: bool
    ) => {
        let bins = Bins { scale: spatial_scale, counts: [pooled_height, pooled_width] };
        let sampling = Sampling { points: sampling_ratio, is_aligned: aligned, takes_greatest: false };
        roi_align(x, rois.select(1, 0), rois.narrow(1, 1, 4), &bins, sampling)
    };
    "torchvision::roi_pool"(x: Tensor, rois: Tensor, spatial_scale: f64, pooled_height: Dim, pooled_width: Dim) => {
        // The second result serves the backward pass alone.
        [roi_pool(x, rois, &Bins { scale: spatial_scale, counts: [pooled_height, pooled_width] }), cx.zeros_as_declared(1)]
    };
    "torchvision::deform_conv2d"(
        x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, stride_h: i64, stride_w: i64, pad_h: i64,
        pad_w: i64, dilation_h: i64, dilation_w: i64, groups: Dim, offset_groups: Dim, use_mask: bool
    ) => {
        // The axes are batch, offset group, channel in it, the kernel's row and column, and the output's.
        let sides = [offset_groups.clone(), Dim::ONE, weight.size(2), weight.size(3)];
        let offset = offset.ranked(4..=4)?.float().split_axis(1, &[&sides[..], &[2.into()]].concat());
        let taps =
            [(0, stride_h, pad_h, dilation_h), (1, stride_w, pad_w, dilation_w)].map(|(side, stride, pad, dilation)| {
            let shift = offset.select(5, side);
            Axis::zeros(x.size(2 + side))
                .linear(shift + (shift.positions(5 + side) * stride + shift.positions(3 + side) * dilation - pad))
        });
        let shape = offset.select(5, 0).shape_with(2, x.size(1) / offset_groups);
        let at = Dim::vars(&shape);
        let points = sample(x, vec![At::Mapped(at[0].clone()), At::Mapped(&at[1] * &shape[2] + &at[2])], taps.into(),
            shape.clone());
        let points = if use_mask { points * mask.split_axis(1, &sides) } else { points };
        let filters = weight.merge(1..4);
        let image = &shape[5..];
        let columns = points.reshape(vec![x.size(0), groups.clone(), filters.size(1), image.iter().product()]);
        let products = matmul(filters.split_axis(0, &[groups.clone(), filters.size(0) / groups]), columns)?;
        products.merge(1..3).split_axis(2, image) + bias.along(1, 4)
    };
}

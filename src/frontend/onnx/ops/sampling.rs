//! Sampling an image between its pixels.

use super::prelude::*;

pub const OPS: Family =
    &[("GridSample", One(grid_sample)), ("AffineGrid", One(affine_grid)), ("RoiAlign", One(roi_align))];

fn grid_sample(cx: &mut Importer) -> Result<Value> {
    let [x, grid] = cx.inputs()?;
    let names = [("linear", "Linear"), ("nearest", "Nearest"), ("cubic", "Cubic")];
    // Those of opset 16.
    let modes = [&names[..], &[("bilinear", "Linear"), ("bicubic", "Cubic")]].concat();
    let padding =
        cx.choice("padding_mode", &[("zeros", "Zeros"), ("border", "Border"), ("reflection", "Reflection")])?;
    op!(cx, GridSample(x: x, grid: grid, mode: cx.choice("mode", &modes)?, padding: padding, align_corners: cx.flag("align_corners")?))
}

fn affine_grid(cx: &mut Importer) -> Result<Value> {
    let (theta, size) = (cx.input(0)?, cx.counts_at(1, "size")?);
    let ([n, rank, _], aligns_corners) = (cx.sizes(theta)?, cx.flag("align_corners")?);
    let rank = rank.pinned();
    if size.len() != rank + 2 || !(2..=3).contains(&rank) {
        return Err(invalid!("its size {size:?} does not fit a theta of {:?}", cx.shape(theta)));
    }
    let column = |cx: &mut Importer, index: usize| {
        let column = cx.select(theta, 2, index)?;
        cx.reshape(column, &[leading(n, rank), vec![rank.into()]].concat())
    };
    let mut grid = column(cx, rank)?;
    // Coordinates go from the last side to the first.
    for (index, &side) in size[2..].iter().rev().enumerate() {
        let step = 2.0 / (side as f64 - f64::from(aligns_corners)).max(1.0);
        let start = if aligns_corners { -1.0 } else { step / 2.0 - 1.0 };
        let places = cx.constant(DType::F32, &leading(side.into(), index + 1), Data::Range { start, step })?;
        grid = op!(cx, Add(a: grid, b: op!(cx, Mul(a: places, b: column(cx, index)?))?))?;
    }
    cx.cast(grid, cx.dtype(theta))
}

fn roi_align(cx: &mut Importer) -> Result<Value> {
    let [x, corners, images] = cx.inputs()?;
    cx.choice("mode", &[("avg", ())])?;
    let aligned = cx.choice("coordinate_transformation_mode", &[("half_pixel", true), ("output_half_pixel", false)])?;
    let aligned = aligned && (cx.node.opset >= 16 || cx.attribute("coordinate_transformation_mode").is_some());
    let images = cx.unsqueeze(images, 1)?;
    let boxes = op!(cx, Concat(xs: vec![images, corners], axis: 1, dtype: DType::F32))?;
    let size = vec![cx.int("output_height", 1)?, cx.int("output_width", 1)?];
    let (scale, samples) = (cx.float("spatial_scale", 1.0)?, cx.int("sampling_ratio", 0)?);
    op!(cx, RoiAlign(x: x, boxes: boxes, size: size, scale: scale, samples: samples, aligned: aligned))
}

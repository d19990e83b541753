//! `GroupNorm` of a large image that is channels-last, which is read pixel by pixel and not group by group.

use super::prelude::*;
use crate::kernel::choice::either;
use crate::kernel::split::Split;
use crate::target::problem::RowOp;

/// Whether that is the way for this `task`.
pub fn goes_by_pixel(cx: &mut Lowering, task: &Task, groups: usize) -> Result<bool> {
    /// With fewer values for each thread of the device, a further launch costs more than it saves.
    const MIN_VALUES_EACH: usize = 8;

    let is_channels_last = task.shape.len() > 2 && task.sink.output.layout.is_dense(1);
    if !is_channels_last || task.shape[1].known().is_none() || task.shape[2..].product().lower() == 0 {
        return Ok(false);
    }
    let (rows, len) = (task.shape[0].upper() * groups, task.len().upper());
    let problem =
        Problem::Rows { op: RowOp::GroupNorm, dtype: task.get("x").dtype, is_dense: false, rows, length: len / rows };
    let is_large = len >= MIN_VALUES_EACH * cx.caps.busy_threads() && !cx.caps.is_cpu;
    Ok(cx.choose(problem, either("by pixel", "by group", is_large))? == "by pixel")
}

pub fn lower_by_pixel(cx: &mut Lowering, task: &Task, groups: usize, eps: f64) -> Result<()> {
    /// The most vectors of channels that a workgroup takes. With more, few counts would fill its threads.
    const MAX_CHUNK_BLOCK: usize = 64;
    /// Of a thread's pixels. More would lose accuracy, and fewer would not repay their statistics.
    const MAX_TURNS: usize = 1024;
    const MIN_TURNS: usize = 4;

    let (caps, threads, space) = (cx.caps, cx.caps.usual_threads(), Space::new([0], 2..task.shape.len(), [1]));
    let (batch, channels, pixels) = (task.shape[0], task.shape[1].pinned(), task.shape[2..].product());
    let width = task.sink.access(&space).width(2, task.sink.best_width().min(task.source.best_width()));
    let chunk_blocks = (channels / width).div_ceil(MAX_CHUNK_BLOCK);
    let chunk_block = (channels / width).div_ceil(chunk_blocks);
    let rows = threads as usize / chunk_block;
    let turns = pixels.upper().div_ceil(rows);
    let filling = caps.busy_threads() / (batch.upper() * chunk_blocks * threads as usize);
    let split = Split::new(turns, filling.min(turns / MIN_TURNS).max(turns.div_ceil(MAX_TURNS)));
    let splits = split.count_for(pixels.div_ceil(rows));

    let new_kernel = |label: &str| {
        let mut kernel = Kernel::new(shader!("group_norm.comp"), label, threads);
        kernel.define("CHANNELS", channels).uint("PIXELS", pixels);
        kernel.divisor("SPLITS", splits).uint("SPLIT_PIXELS", split.rounds * rows);
        kernel
    };
    let reading_x = |label: &str| {
        let mut kernel = new_kernel(label);
        kernel.define("CHUNK_BLOCK", chunk_block).define("WIDTH", width);
        kernel.formula("load_x", &task.source, &space, Scalar::Float, 2, width).loop_rounds =
            split.rounds + 4 * threads as usize;
        kernel
    };
    let workgroups = batch * splits * chunk_blocks;

    let mut measuring = reading_x("group_norm_statistics");
    measuring.flag("ONLY_MEASURES", true).shared_bytes = (8 * rows * chunk_block * width) as u32;
    let partials = cx.launch_partials(measuring, workgroups, shape![batch, splits, 2 * channels], Scalar::Float, 2)?;

    let mut join = new_kernel("group_norm_join");
    join.flag("IS_JOIN", true).use_lanes(caps, threads).define("GROUP_CHANNELS", channels / groups).float("EPS", eps);
    join.reader("load_statistics", &Space::by_axis().access(&partials), Scalar::Float, 2, 2);
    join.loop_rounds = 3 * (split.count * channels / groups).div_ceil(threads as usize);
    let statistics = cx.launch_partials(join, batch * groups, shape![batch, 1, 2 * channels], Scalar::Float, 2)?;

    let mut kernel = reading_x("group_norm_by_pixel");
    kernel.reader("load_statistics", &Space::by_axis().access(&statistics), Scalar::Float, 2, 2);
    kernel.sink(&task.sink, &space, Scalar::Float, width);
    cx.launch(kernel, workgroups)
}

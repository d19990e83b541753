//! Finding the span of keys that a mask leaves to each few queries, so that attention skips the blocks outside it.
//! Where the mask changes no score, attention need not read it either.

use super::{AttentionKernel, Variant};
use crate::error::Result;
use crate::kernel::{Kernel, Lowering, Operand, Scalar, Space, shader};
use crate::size::{Size, shape};
use crate::tensor::DType;

const SPAN_ROWS: usize = 8;
/// Beside any other, a score so low has no weight.
const HIDDEN_BELOW: f64 = -1e30;

impl AttentionKernel<'_> {
    /// The mask, if the work that it could hide would repay reading it once more.
    pub(super) fn mask_to_scan(&self, cx: &Lowering, variant: Variant) -> Option<&Operand> {
        const MIN_KEYS: usize = 128;
        const MIN_SHARING_HEADS: usize = 4;
        const MIN_SCORES_PER_THREAD: usize = 32;
        let (mask, [heads, queries, keys]) = (self.mask.as_ref()?, self.heads.counts().map(Size::upper));
        let is_shared = mask.layout.strides[1].is_always(0) && mask.shape()[1].upper() >= MIN_SHARING_HEADS;
        let is_large = keys >= MIN_KEYS && heads * queries * keys >= MIN_SCORES_PER_THREAD * cx.caps.busy_threads();
        let hides = self.hidden_score.is_none_or(|score| score < self.hidden_below());
        (is_shared && is_large && hides && (variant.queries as usize).is_multiple_of(SPAN_ROWS)).then_some(mask)
    }

    /// A causal query may see none of the keys that have higher scores, so then only −inf hides one.
    fn hidden_below(&self) -> f64 {
        if self.is_causal { f32::MIN.into() } else { HIDDEN_BELOW }
    }

    /// Launches shaders/attention/spans.comp if that is worthwhile, and has `kernel` read what it finds.
    pub(super) fn attach_spans(&self, cx: &mut Lowering, kernel: &mut Kernel, variant: Variant) -> Result<()> {
        let Some(mask) = self.mask_to_scan(cx, variant) else { return Ok(()) };
        let &[batch, heads, queries, keys] = mask.shape() else { return Ok(()) };
        let distinct =
            |axis: usize| if mask.layout.strides[axis].is_always(0) { Size::ONE } else { mask.shape()[axis] };
        let (batches, rows) = (distinct(0), distinct(2));
        let spans = cx.scratch(DType::I32, &shape![batches, 1, rows.div_ceil(SPAN_ROWS), 4])?;

        let (threads, by_row) = (cx.caps.usual_threads(), Space::new([0], [2], [3]));
        let mut scan = Kernel::new(shader!("attention/spans.comp"), "attention_spans", threads);
        scan.use_lanes(cx.caps, threads / SPAN_ROWS as u32).define("SPAN_ROWS", SPAN_ROWS);
        scan.flag("MASK_IS_BOOL", mask.dtype == DType::Bool).float("HIDDEN_BELOW", self.hidden_below());
        scan.uint("KEYS", keys).uint("ROWS", rows).divisor("SPANS", spans.shape()[2]);
        scan.reader("load_mask", &by_row.access(mask), Scalar::Float, 2, 8);
        scan.writer("store_spans", &by_row.access(&spans), 4).shared_bytes += 16 * SPAN_ROWS as u32;
        scan.loop_rounds = keys.upper() / threads as usize;
        cx.launch(scan, batches * spans.shape()[2])?;

        let for_each_query = spans.broadcast(&shape![batch, heads, queries.div_ceil(SPAN_ROWS), 4]);
        kernel.define("SPAN_ROWS", SPAN_ROWS);
        kernel.reader("load_spans", &super::by_head().access(&for_each_query), Scalar::Int, 2, 4);
        Ok(())
    }
}

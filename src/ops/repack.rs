//! Lays out quantised weights as planes, which shaders/quant/in_planes.glsl describes. Only the planner makes such a node,
//! so no graph can name it.

use super::prelude::*;
use crate::tensor::{BlockField, Layout};

#[derive(Clone, Copy, Debug)]
pub struct Repack;

impl Repack {
    /// The blocks that each plane has room for, so that all the planes are aligned.
    pub fn room(dtype: DType, len: usize) -> usize {
        (len / dtype.block_len()).next_multiple_of(16)
    }
}

impl Operation for Repack {
    const DEFINITIONS: &'static [Definition] = &[];

    fn properties(&self) -> Properties<'_> {
        let usual = Properties::usual(Scalar::Float, Accuracy::Exact);
        Properties { fusion: Fusion::Alone, blocks: Blocks::ReadsAndWrites, ..usual }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (x, len) = (task.get("x"), task.len().pinned());
        let format = x.dtype.block_format().expect("the planner repacks only blocks");
        let (room, mut start) = (Self::room(x.dtype, len), 0);
        let bytes = |operand: &Operand, offset: usize, len: usize| {
            let layout = Layout { offset: offset.into(), ..Layout::row_major(&[len.into()]) };
            Operand { dtype: DType::U8, layout, planes: None, ..*operand }
        };
        for &BlockField { bytes: field_bytes, width, run } in format.fields {
            let mut kernel = Kernel::new(shader!("quant/repack.comp"), "repack", cx.caps.usual_threads());
            kernel.define("WIDTH", width).define("RUN", run).divisor("FIELD_BYTES", field_bytes);
            kernel.uint("BLOCKS", len / format.len).uint("BLOCK_BYTES", format.bytes).uint("FIELD_START", start);
            kernel.address("blocks", &bytes(x, 0, x.bytes().pinned()), false);
            kernel.address("plane", &bytes(&task.sink.output, room * start, room * field_bytes), true);
            cx.launch_threads(kernel, (room * field_bytes / 4).into())?;
            start += field_bytes;
        }
        Ok(())
    }
}

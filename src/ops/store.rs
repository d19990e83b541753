//! `Store`: writing into a state.

use super::prelude::*;
use crate::kernel::map::lower_map;

#[derive(Clone, Debug)]
pub struct Store {
    pub axis: usize,
    /// 0 where the node has a tensor for it.
    pub at: Size,
    pub scalar: Scalar,
}

const FIELDS: &[Field] = &[tensor("x"), tensor("into"), tensor_or_number("at"), attribute("axis")];

fn store(args: &Args) -> Result<Typed> {
    let (x, state) = (args.get("x"), args.get("into"));
    if !state.is_state {
        return Err(args.error("into", "must name a state"));
    }
    let (axis, mut shape) = (args.axis(state.shape.len(), None)?, state.shape.clone());
    shape[axis] = x.shape.get(axis).copied().unwrap_or(Size::ONE);
    args.expect_shape("x", &shape)?;
    let at = args.position(shape[axis], state.shape[axis], if axis > 0 { shape[0] } else { Size::ONE })?;
    let (dtype, block) = (state.dtype, state.dtype.block_len());
    let is_on_blocks = || {
        let start = args.get("at").size.unwrap_or(at);
        args.get("at").number.is_some() && start.is_multiple_of(block) && shape[axis].is_multiple_of(block)
    };
    if dtype.is_quantised() && axis + 1 == shape.len() && !is_on_blocks() {
        let error = invalid!("this Store could split a block: {dtype} stores {block} values together");
        return Err(error.help("store along another axis, or store whole blocks with a number for `at`"));
    }
    typed(Store { axis, at, scalar: state.scalar() }, state.dtype, state.shape.clone())
}

fn cases(cases: &mut Cases) {
    let state = sample("into", &[3, 12, 8]).arranged(Arrangement::State);
    cases.sweep("axis: 1", PLAIN, &[sample("x", &[3, 5, 8]), state.clone(), sample("at", &[1]).indices(5)]);
    cases.sweep("axis: 1", FLOATS, &[sample("x", &[3, 5, 8]), state, sample("at", &[3]).indices(8)]);
}

impl Operation for Store {
    const DEFINITIONS: &'static [Definition] = &[op("Store", FIELDS, store, cases)];

    fn properties(&self) -> Properties<'_> {
        let overwrites = Some(Overwrite { state: "into", axis: self.axis, start: self.at, position: "at" });
        Properties {
            fusion: Fusion::Placement,
            blocks: Blocks::ReadsAndWrites,
            overwrites,
            ..Properties::usual(self.scalar, Accuracy::Exact)
        }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        lower_map(cx, &task.sink)
    }
}

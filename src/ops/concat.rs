//! `Concat`.

use super::args::exact_dtype;
use super::definition::FieldKind;
use super::prelude::*;
use crate::kernel::map::lower_map;

#[derive(Clone, Debug)]
pub struct Concat {
    pub axis: usize,
}

const FIELDS: &[Field] = &[Field { kind: FieldKind::Tensors, ..tensor("xs") }, attribute("axis"), DTYPE];

fn concat(args: &Args) -> Result<Typed> {
    let parts = || args.operands.iter().map(|operand| &operand.1);
    let first = parts().next().ok_or_else(|| args.error("xs", "must name at least one tensor"))?;
    let (axis, mut shape) = (args.axis(first.shape.len(), None)?, first.shape.clone());
    for part in parts().skip(1) {
        let agrees = |other: usize| other == axis || part.shape[other] == shape[other];
        if part.shape.len() != shape.len() || !(0..shape.len()).all(agrees) {
            let complaint = format!("may differ only on axis {axis}, but has {:?} and {:?}", first.shape, part.shape);
            return Err(args.error("xs", complaint));
        }
        shape[axis] += part.shape[axis];
    }
    let dtype = match exact_dtype(parts()) {
        _ if parts().all(|part| part.dtype == first.dtype) => first.dtype,
        Some(DType::I64) => DType::I64,
        _ => DType::F32,
    };
    typed(Concat { axis }, dtype, shape)
}

fn cases(cases: &mut Cases) {
    cases.sweep("axis: 1", PLAIN, &[sample("xs", &[3, 5, 8]), sample("xs", &[3, 2, 8]), sample("xs", &[3, 5, 8])]);
    cases.dense("axis: 0", &[DType::I64], &[sample("xs", &[3, 8]).large(), sample("xs", &[2, 8]).of(DType::I32)]);
}

impl Operation for Concat {
    const DEFINITIONS: &'static [Definition] = &[op("Concat", FIELDS, concat, cases)];

    fn properties(&self) -> Properties<'_> {
        // Each part is converted on its own, so there is nothing left to convert.
        Properties {
            fusion: Fusion::Alone,
            order: Order::Any,
            blocks: Blocks::ReadsAndWrites,
            ..Properties::usual(Scalar::Float, Accuracy::Exact)
        }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let mut start = Size::ZERO;
        for (_, part) in task.inputs.iter().filter(|(_, part)| !part.layout.is_always_empty()) {
            let output = task.sink.output.viewed(|layout| layout.sliced(self.axis, start, part.shape()[self.axis], 1));
            start += part.shape()[self.axis];
            // The planner may have had it written there.
            if part.buffer == output.buffer && part.layout.offset.is_always(output.layout.offset) {
                continue;
            }
            let mut formula = Formula::default();
            let loaded = formula.load(part.clone());
            formula.cast(loaded, output.dtype, false);
            lower_map(cx, &Sink::of(formula, output))?;
        }
        Ok(())
    }
}

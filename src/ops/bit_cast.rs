//! `BitCast`.

use super::prelude::*;
use crate::kernel::map::lower_map;
use crate::tensor::Layout;

#[derive(Clone, Copy, Debug)]
pub struct BitCast {
    scalar: Scalar,
}

fn bit_cast(args: &Args) -> Result<Typed> {
    let (x, types) = (args.get("x"), DType::ALL.map(|dtype| (dtype.name(), dtype)));
    let to = args.required("to", args.choice("to", &types)?)?;
    if to == DType::Bool || x.dtype == DType::Bool || x.dtype.is_quantised() {
        return Err(invalid!("BitCast takes no Bool, and reads no quantised type"));
    }
    let mut shape = x.shape.clone();
    let bytes = x.dtype.bytes_of(shape.pop().unwrap_or(Size::ONE));
    if !bytes.is_multiple_of(to.block_bytes()) {
        return Err(
            args.error("x", format_args!("has rows of {bytes} bytes, and {to} comes {} at a time", to.block_bytes()))
        );
    }
    shape.extend(Some(bytes / to.block_bytes() * to.block_len()).filter(|&length| !x.shape.is_empty() || length != 1));
    typed(BitCast { scalar: Scalar::of(to) }, to, shape)
}

fn cases(cases: &mut Cases) {
    cases.sweep("to: U8", &[DType::F32, DType::F16, DType::I32], &[sample("x", &[3, 5, 8])]);
    cases.dense("to: I64", &[DType::I32], &[sample("x", &[7, 6])]);
    cases.dense("to: I16", &[DType::F16, DType::I8], &[sample("x", &[7, 6])]);
    cases.dense("to: Q4_F32", &[DType::F32], &[sample("x", &[3, 12])]);
}

impl Operation for BitCast {
    const DEFINITIONS: &'static [Definition] = &[op("BitCast", &[tensor("x"), attribute("to")], bit_cast, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties {
            fusion: Fusion::Alone,
            blocks: Blocks::ReadsAndWrites,
            ..Properties::usual(self.scalar, Accuracy::Exact)
        }
    }

    fn prepare(&mut self, _: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        let reason = "BitCast reads bytes in row-major order";
        vec![Preparation::of("x", vec![Step::Pack { last_axes: Vec::new(), suffix: ":packed", reason }])]
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let as_bytes = |operand: &Operand| {
            let offset = operand.dtype.bytes_of(operand.layout.offset);
            Operand { dtype: DType::U8, layout: Layout { offset, ..Layout::row_major(&[operand.bytes()]) }, ..*operand }
        };
        let output = as_bytes(&task.sink.output);
        crate::kernel::check_len(output.layout.len().upper())?;
        lower_map(cx, &Sink::of(Formula::of(as_bytes(task.get("x"))), output))
    }
}

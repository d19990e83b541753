//! `MatMul` and `Linear`.

use super::args::common_dtype;
use super::reduce::{Fold, Rows};
use super::{Args, Built, Op, OpDef, Task, op};
use crate::error::{Result, invalid};
use crate::kernel::gemm::{Gemm, has_matrix_tile};
use crate::kernel::gemv::{Gemv, MOST_ROWS};
use crate::kernel::{Formula, Lowering, Operand, Scalar, Space};
use crate::tensor::{DType, Layout, broadcast_shapes};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Product {
    MatMul,
    Linear,
}

pub const OPS: &[OpDef] =
    &[op("MatMul", &["a", "b"], &["dtype"], matmul), op("Linear", &["x", "w", "bias?"], &["dtype"], linear)];

fn matmul(args: &Args) -> Built {
    let (a, b) = (args.get("a"), args.get("b"));
    let mismatch = |why: String| invalid!("cannot multiply {:?} by {:?}: {why}", a.shape, b.shape);
    let split = |shape: &[usize]| shape.len().saturating_sub(2);
    let ((a_batch, a_matrix), (b_batch, b_matrix)) =
        (a.shape.split_at(split(&a.shape)), b.shape.split_at(split(&b.shape)));
    let (Some((depth, rows)), Some((b_depth, columns))) = (a_matrix.split_last(), b_matrix.split_first()) else {
        return Err(mismatch("each needs at least one axis".to_owned()));
    };
    if depth != b_depth {
        return Err(mismatch(format!("the inner sizes are {depth} and {b_depth}")));
    }
    let batch = broadcast_shapes(a_batch, b_batch).map_err(|error| mismatch(error.message().to_owned()))?;
    let dtype = Some(common_dtype([a, b])).filter(|dtype| !dtype.is_integer()).unwrap_or(DType::I32);
    Ok((Op::Product(Product::MatMul), dtype, [&batch, rows, columns].concat()))
}

fn linear(args: &Args) -> Built {
    let (x, [outputs, _]) = (args.get("x"), args.sizes("w", "[out, in]")?);
    let (&depth, rows) = x.shape.split_last().ok_or_else(|| args.error("x", "must have at least one axis"))?;
    args.expect_shape("w", &[outputs, depth])?;
    args.expect_shape("bias", &[outputs])?;
    let dtype = if args.operands.iter().all(|(_, arg)| arg.is_integer()) { DType::I32 } else { x.float_dtype() };
    Ok((Op::Product(Product::Linear), dtype, [rows, &[outputs]].concat()))
}

/// Whether a `Linear` on an `x` of this type runs as a matrix-vector product, which can compute `x` as it reads it.
pub fn is_matvec(dtype: DType, shape: &[usize]) -> bool {
    shape
        .split_last()
        .is_some_and(|(&depth, rows)| rows.iter().product::<usize>() <= MOST_ROWS && (1..1 << 16).contains(&depth))
        && dtype.is_float()
}

/// A product's operands as [batch.., rows.., k] and [batch.., columns, k], and how its result is indexed.
struct Arranged {
    operands: [Operand; 2],
    spaces: [Space; 2],
    result: Space,
}

impl Product {
    fn arrange(self, task: &Task) -> Arranged {
        let (a, b, rank) = (&task.inputs[0].1, &task.inputs[1].1, task.node.shape().len());
        let (a_rank, b_rank) = (a.layout.rank(), b.layout.rank());
        let b = match (self, b_rank) {
            (Self::Linear, _) | (_, 1) => b.clone(),
            _ => {
                b.viewed(|layout| layout.permuted(&(0..b_rank - 2).chain([b_rank - 1, b_rank - 2]).collect::<Vec<_>>()))
            }
        };
        // With one matrix on the right, all of the left's leading axes are rows of a single product.
        let columns = usize::from(b_rank > 1);
        let batch = if b_rank <= 2 { 0 } else { rank - 1 - usize::from(a_rank > 1) };
        let batched = |operand: &Operand| match b_rank {
            0..=2 => operand.clone(),
            _ => operand.broadcast(
                &[&task.node.shape()[..batch], &operand.shape()[operand.layout.rank().saturating_sub(2)..]].concat(),
            ),
        };
        let operands = [batched(a), batched(&b)];
        let spaces =
            operands.each_ref().map(|operand| operand.layout.rank() - 1).map(|k| Space::new(0..batch, batch..k, [k]));
        Arranged { operands, spaces, result: Space::new(0..batch, batch..rank - columns, rank - columns..rank) }
    }

    /// The type in which matrix units can take both operands with no loss that the format forbids.
    fn matrix_dtype(self, cx: &Lowering, [a, b]: [DType; 2]) -> Option<DType> {
        let agrees = a == b || (self == Self::Linear && b.is_quantised());
        Some(a).filter(|&dtype| agrees && dtype.is_half() && has_matrix_tile(cx, dtype))
    }

    pub fn lower(self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let arranged = self.arrange(task);
        let Arranged { operands, spaces, result } = &arranged;
        let [a, b] = [0, 1].map(|side| spaces[side].access(&operands[side]));
        let size @ [batches, m, n, k] = [a.extent(0), a.extent(1), b.extent(1), a.extent(2)];
        let dtypes = [a.dtype(), b.dtype()];
        if k == 0 || task.inputs.iter().all(|input| input.1.dtype.is_integer()) {
            return arranged.lower_as_sum(cx, task);
        }

        // A small product is over before tiles would have filled, so it gains more from many threads.
        let is_small = (batches * m * n).saturating_mul(k) <= cx.target.knob("gemv.small", 1 << 19) as usize;
        let (sink, space, norm) = (&task.sink, result.clone(), task.norm.as_ref());
        if m <= MOST_ROWS || (is_small && n > MOST_ROWS) {
            let vectors = if self == Self::Linear { task.source.clone() } else { Formula::of(operands[0].clone()) };
            Gemv { size, vectors: (&vectors, &spaces[0]), vector_dtype: dtypes[0], norm, matrix: &b, sink, space }
                .lower(cx)
        } else if n <= MOST_ROWS {
            let vectors = (&Formula::of(operands[1].clone()), &spaces[1]);
            Gemv {
                size: [batches, n, m, k],
                vectors,
                vector_dtype: dtypes[1],
                norm,
                matrix: &a,
                sink,
                space: space.transposed(),
            }
            .lower(cx)
        } else {
            let matrices = self.matrix_dtype(cx, dtypes);
            Gemm { name: "matmul", size, operands: [&a, &b], matrices, sink, space, origin: None }.lower(cx)
        }
    }
}

impl Arranged {
    /// The product as a sum over broadcast operands: exact for integers, and zero for an empty depth.
    fn lower_as_sum(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let ([a, b], [batch, rows, columns]) = (&self.operands, &self.result.axes);
        let (rank, length) = (task.node.shape().len(), a.shape()[a.layout.rank() - 1]);
        let shape = [task.node.shape(), &[length]].concat();
        let mut source = Formula::default();
        let factors = [(a, rows), (b, columns)].map(|(operand, own)| {
            let mut strides = vec![0; rank + 1];
            batch
                .iter()
                .chain(own)
                .chain([&rank])
                .zip(&operand.layout.strides)
                .for_each(|(&axis, &stride)| strides[axis] = stride);
            source.load(operand.viewed(|layout| Layout { shape: shape.clone(), strides, offset: layout.offset }))
        });
        let scalar =
            if task.inputs.iter().all(|input| input.1.dtype.is_integer()) { Scalar::Int } else { Scalar::Float };
        source.apply("multiply", scalar, &factors);
        Rows { fold: Fold::Sum, scalar, source: &source, space: Space::new([], 0..rank, [rank]), length, count: length }
            .lower(cx, &task.sink)
    }
}

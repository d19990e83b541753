//! `MatMul` and `Linear`.

use super::args::{common_dtype, exact_dtype};
use super::prelude::*;
use crate::kernel::Access;
use crate::kernel::gemm::{Destination, Gemm, takes_dots};
use crate::kernel::matmul::MatmulKernel;
use crate::kernel::matvec::{MAX_ROWS, Matvec, Prologue, TakesPrologue};
use crate::kernel::reduction::{Reduction, Rows};
use crate::target::problem::{ComputeType, GemmSize, MatvecProblem, Side};
use crate::tensor::{Layout, broadcast_shapes};

/// A line of `I8` is loaded in vectors of so many bytes.
const LINE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MatmulKind {
    MatMul,
    Linear,
}

#[derive(Clone, Copy, Debug)]
pub struct Matmul {
    pub kind: MatmulKind,
    /// Integers only if all of its operands are, a bias included.
    pub scalar: Scalar,
    /// Of the result.
    pub rank: usize,
    has_quantised_weights: bool,
    /// Whether the planner may round `x` to 8 bits.
    pub may_quantise: bool,
}

fn typed_matmul(args: &Args, kind: MatmulKind, dtype: DType, shape: Vec<Size>) -> Result<Typed> {
    let has_quantised_weights = args.operands[1].1.dtype.is_quantised();
    let may_quantise = kind == MatmulKind::Linear && args.flag("may_quantise")?;
    typed(
        Matmul { kind, scalar: Scalar::of(dtype), rank: shape.len(), has_quantised_weights, may_quantise },
        dtype,
        shape,
    )
}

fn matmul(args: &Args) -> Result<Typed> {
    let (a, b) = (args.get("a"), args.get("b"));
    let mismatch = |why: String| invalid!("cannot multiply {:?} by {:?}: {why}", a.shape, b.shape);
    let split = |shape: &[Size]| shape.len().saturating_sub(2);
    let ((a_batch, a_matrix), (b_batch, b_matrix)) =
        (a.shape.split_at(split(&a.shape)), b.shape.split_at(split(&b.shape)));
    let (Some((k, rows)), Some((b_k, columns))) = (a_matrix.split_last(), b_matrix.split_first()) else {
        return Err(mismatch("each needs at least one axis".to_owned()));
    };
    if k != b_k {
        return Err(mismatch(format!("the inner sizes are {k} and {b_k}")));
    }
    let batch = broadcast_shapes(a_batch, b_batch).map_err(|error| mismatch(error.message().to_owned()))?;
    let dtype = exact_dtype([a, b]).unwrap_or(common_dtype([a, b]));
    typed_matmul(args, MatmulKind::MatMul, dtype, [&batch[..], rows, columns].concat())
}

fn linear(args: &Args) -> Result<Typed> {
    let (x, [outputs, _]) = (args.get("x"), args.sizes("w", "[out, in]")?);
    let (&k, rows) = x.shape.split_last().ok_or_else(|| args.error("x", "must have at least one axis"))?;
    args.expect_shape("w", &[outputs, k])?;
    args.expect_shape("bias", &[outputs])?;
    let dtype = exact_dtype(args.operands.iter().map(|(_, arg)| arg)).unwrap_or(x.float_dtype());
    typed_matmul(args, MatmulKind::Linear, dtype, [rows, &[outputs][..]].concat())
}

fn matmul_cases(cases: &mut Cases) {
    let (a, b) = (sample("a", &[2, 3, 40, 72]), sample("b", &[2, 3, 72, 48]));
    let orders = (0..256).map(|digits: usize| Vec::from_iter((0..4).map(|place| digits >> (2 * place) & 3)));
    for order in orders.filter(|order| (0..4).all(|axis| order.contains(&axis))).map(Arrangement::Permuted) {
        cases.dense("", FLOATS, &[a.clone().arranged(order.clone()), b.clone()]);
        cases.dense("", FLOATS, &[a.clone(), b.clone().arranged(order)]);
    }
    for &dtype in PLAIN {
        cases.dense("", PLAIN, &[sample("a", &[70, 130]).of(dtype), sample("b", &[130, 67])]);
    }
    cases.sweep(
        "",
        &[DType::I8],
        &[sample("a", &[40, 2056]).of(DType::U8).between(0.0, 256.0), sample("b", &[2056, 36]).between(-128.0, 128.0)],
    );
    let bytes = |name, shape: &[usize]| sample(name, shape).between(-128.0, 128.0);
    cases.sweep("", &[DType::I8], &[bytes("a", &[2, 70, 203]), bytes("b", &[203, 45])]);
    cases.dense("", &[DType::I8], &[bytes("a", &[37, 4100]), bytes("b", &[4100, 40])]);
    cases.dense(
        "",
        &[DType::I64, DType::F32],
        &[sample("a", &[9, 130]).of(DType::I64).large(), sample("b", &[130, 7])],
    );
    cases.sweep("", FLOATS, &[sample("a", &[1, 2056]), sample("b", &[2056, 72])]);
    cases.sweep("", FLOATS, &[sample("a", &[75, 257]), sample("b", &[257])]);
    // Large and shallow enough for the tiles that take one step.
    cases.dense("", FLOATS, &[sample("a", &[1100, 24]), sample("b", &[24, 2056])]);
}

fn linear_cases(cases: &mut Cases) {
    cases.sweep("", PLAIN, &[sample("x", &[3, 264]), sample("w", &[33, 264]), sample("bias", &[33])]);
    cases.sweep("", FLOATS, &[sample("x", &[2, 45, 2056]), sample("w", &[72, 2056]), sample("bias", &[72])]);
    // Large enough for the largest tiles, with ragged edges.
    cases.dense("", FLOATS, &[sample("x", &[2000, 584]), sample("w", &[2040, 584])]);
    // Large enough for matrix units to get aligned copies of both.
    cases.dense("", FLOATS, &[sample("x", &[600, 443]), sample("w", &[595, 443])]);
    // Weights are repacked, and other operands are read as they are.
    let weights = |shape: &[usize]| sample("w", shape).arranged(Arrangement::Weight);
    for (dtype, rows) in [(DType::F32, 1), (DType::F16, 13), (DType::BF16, 40)] {
        cases.dense("", BLOCKS, &[sample("x", &[rows, 512]).of(dtype), weights(&[72, 512])]);
    }
    for (dtype, rows) in [(DType::BF16, 3), (DType::F32, 40)] {
        cases.dense("", BLOCKS, &[sample("x", &[rows, 512]).of(dtype), sample("w", &[72, 512])]);
    }
    cases.dense("", BLOCKS, &[sample("x", &[1, 1280]).of(DType::F16), weights(&[301, 1280])]);
    cases.dense("", BLOCKS, &[sample("x", &[70, 768]).of(DType::Q8_0), weights(&[72, 768])]);
    // Wide enough for a matvec on matrix units.
    for (dtype, rows) in [(DType::F16, 1), (DType::BF16, 3)] {
        let operands = [sample("x", &[rows, 768]).of(dtype), sample("w", &[2307, 768])];
        cases.dense("", &[DType::Q4_K, DType::Q5_K], &operands);
    }
    cases.dense("", &[DType::Q8_0], &[sample("x", &[250, 256]).of(DType::BF16), sample("w", &[4100, 256])]);
}

/// One of a matmul's operands, as [batch.., rows.., k].
struct Factor {
    space: Space,
    access: Access,
}

/// A matmul's operands, and how its result is indexed.
struct Arranged {
    a: Factor,
    b: Factor,
    result: Space,
    size: GemmSize<Size>,
    /// What multiplies them, if each element of `a` and `b` is several bytes along K.
    of_bytes: Option<ComputeType>,
}

impl Matmul {
    /// `x` · `w`ᵀ in floats, for an op that has one within it.
    pub(super) fn linear(rank: usize) -> Self {
        Self {
            kind: MatmulKind::Linear,
            scalar: Scalar::Float,
            rank,
            has_quantised_weights: false,
            may_quantise: false,
        }
    }

    fn arrange(&self, caps: &Caps, task: &Task) -> Arranged {
        let (a, b, rank) = (&task.inputs[0].1, &task.inputs[1].1, self.rank);
        let (a_rank, b_rank) = (a.layout.rank(), b.layout.rank());
        let b = match self.kind == MatmulKind::Linear || b_rank == 1 {
            true => b.clone(),
            false => {
                b.viewed(|layout| layout.permuted(&Vec::from_iter((0..b_rank - 2).chain([b_rank - 1, b_rank - 2]))))
            }
        };
        // With one matrix on the right, all of the left's leading axes are rows of a single matmul.
        let batch = if b_rank <= 2 { 0 } else { rank - 1 - usize::from(a_rank > 1) };
        let factor = |operand: &Operand| {
            let matrix = &operand.shape()[operand.layout.rank().saturating_sub(2)..];
            let operand =
                if b_rank <= 2 { operand.clone() } else { operand.broadcast(&[&task.shape[..batch], matrix].concat()) };
            let k = operand.layout.rank() - 1;
            let space = Space::new(0..batch, batch..k, [k]);
            Factor { access: space.access(&operand), space }
        };
        let rows_end = rank - usize::from(b_rank > 1);
        let arranged = |a: &Operand, b: &Operand, of_bytes: Option<ComputeType>| {
            let (a, b) = (factor(a), factor(b));
            let size = GemmSize {
                batches: a.access.extent(0),
                m: a.access.extent(1),
                n: b.access.extent(1),
                k: a.access.extent(2),
            };
            Arranged { a, b, result: Space::new(0..batch, batch..rows_end, rows_end..rank), size, of_bytes }
        };
        let plain = arranged(a, &b, None);
        if self.scalar != Scalar::Int || self.is_sum(&plain) {
            return plain;
        }
        let in_groups = |compute: ComputeType| {
            Some(arranged(&compute.regrouped(a, LINE)?, &compute.regrouped(&b, LINE)?, Some(compute)))
        };
        in_groups(ComputeType::for_bytes(caps)).unwrap_or(plain)
    }

    fn gemm<'a>(
        &self,
        caps: &Caps,
        task: &'a Task,
        Arranged { a, b, result, size, of_bytes }: &'a Arranged,
    ) -> Gemm<'a> {
        // Matrix units take both operands only where that loses nothing that the format forbids.
        let agrees =
            a.access.dtype() == b.access.dtype() || (self.kind == MatmulKind::Linear && self.has_quantised_weights);
        let compute = match self.scalar {
            _ if let Some(compute) = *of_bytes => compute,
            Scalar::Int | Scalar::Int64 => ComputeType::I32,
            Scalar::Float if takes_dots(caps, &a.access, &b.access) => ComputeType::Dots,
            Scalar::Float if agrees => ComputeType::best_for(caps, a.access.dtype()),
            Scalar::Float => ComputeType::F32,
        };
        let (a, b, sink, space) = (&a.access, &b.access, &task.sink, result.clone());
        Gemm { name: "matmul", size: *size, a, b, compute, sink, space, destination: Destination::Whole }
    }

    fn choose(&self, cx: &mut Lowering, task: &Task, arranged: &Arranged) -> Result<MatmulKernel> {
        let Arranged { a, b, size, .. } = arranged;
        let matvec = MatvecProblem::new(size.upper(), &a.access, &b.access).filter(|_| self.scalar == Scalar::Float);
        cx.choose_matmul(Some(self.gemm(cx.caps, task, arranged).problem()), matvec)
    }

    /// Whether it is lowered as a sum over broadcast operands: for an empty K, for integers too thin for tiles,
    /// and for `I64`, which no tile holds.
    fn is_sum(&self, Arranged { a, b, size, .. }: &Arranged) -> bool {
        let has_i64 = [a.access.dtype(), b.access.dtype(), self.scalar.dtype()].contains(&DType::I64);
        size.k == 0 || has_i64 || (self.scalar == Scalar::Int && size.m.upper().min(size.n.upper()) <= MAX_ROWS)
    }

    fn lower_as_sum(
        &self,
        cx: &mut Lowering,
        task: &Task,
        Arranged { a, b, result, size, .. }: &Arranged,
    ) -> Result<()> {
        let ([batch, rows, columns], rank) = (&result.axes, self.rank);
        let (shape, mut source) = ([task.shape, &[size.k]].concat(), Formula::default());
        let factors = [(&a.access.operand, rows), (&b.access.operand, columns)].map(|(operand, side)| {
            let mut strides = vec![Size::ZERO; rank + 1];
            for (&axis, &stride) in batch.iter().chain(side).chain([&rank]).zip(&operand.layout.strides) {
                strides[axis] = stride;
            }
            source.load(operand.viewed(|layout| Layout { shape: shape.clone(), strides, offset: layout.offset }))
        });
        source.apply("multiply", self.scalar, &factors);
        let space = Space::rows(rank + 1, rank);
        Rows { reduction: Reduction::Sum, scalar: self.scalar, source: &source, space, length: size.k, count: size.k }
            .lower(cx, &task.sink)
    }
}

impl Operation for Matmul {
    const DEFINITIONS: &'static [Definition] = &[
        op("MatMul", &[tensor("a"), tensor("b"), DTYPE], matmul, matmul_cases),
        op(
            "Linear",
            &[tensor("x"), tensor("w"), optional(tensor("bias")), attribute("may_quantise"), DTYPE],
            linear,
            linear_cases,
        ),
    ];

    fn properties(&self) -> Properties<'_> {
        let fusion = match self.kind {
            MatmulKind::MatMul => Fusion::Epilogue { load: FusedLoad::Never, affine: Affine::None },
            MatmulKind::Linear => {
                Fusion::Epilogue { load: FusedLoad::IfItsKernelCan, affine: Affine::Shift(self.rank - 1) }
            }
        };
        let accuracy = if self.has_quantised_weights { Accuracy::Narrowed } else { Accuracy::of(self.scalar) };
        let order = Order::Matrices { b_is_transposed: self.kind == MatmulKind::Linear };
        Properties { fusion, order, blocks: Blocks::Reads, ..Properties::usual(self.scalar, accuracy) }
    }

    fn prepare(&mut self, operands: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        let [(a_role, a), (b_role, b), ..] = operands else { return Vec::new() };
        let is_matrix = |operand: &TensorType| operand.dtype == DType::I8 && operand.shape.len() > 1;
        if self.scalar != Scalar::Int || !is_matrix(a) || !is_matrix(b) {
            return Vec::new();
        }
        let (k, last) = (a.shape[a.shape.len() - 1], b.shape.len() - 1);
        let reason = "integer dot products read bytes along K";
        let pack = Step::Pack { last_axes: vec![k.next_multiple_of(LINE)], suffix: ":packed", reason };
        let transpose = Step::Permute((0..last - 1).chain([last, last - 1]).collect());
        let b_steps = match self.kind {
            MatmulKind::MatMul => vec![transpose.clone(), pack.clone(), transpose],
            MatmulKind::Linear => vec![pack.clone()],
        };
        vec![Preparation::of(a_role, vec![pack]), Preparation::of(b_role, b_steps)]
    }

    fn takes_prologue(&self, cx: &mut Lowering, task: &Task) -> TakesPrologue {
        let arranged = self.arrange(cx.caps, task);
        match (!self.is_sum(&arranged)).then(|| self.choose(cx, task, &arranged)) {
            Some(Ok(MatmulKernel::Matvec(launch))) => launch.takes_prologue(),
            _ => TakesPrologue::No,
        }
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let arranged = self.arrange(cx.caps, task);
        let Arranged { a, b, result, size, .. } = &arranged;
        if self.is_sum(&arranged) {
            return self.lower_as_sum(cx, task, &arranged);
        }
        let launch = match self.choose(cx, task, &arranged)? {
            MatmulKernel::Gemm(tiling) => return self.gemm(cx.caps, task, &arranged).lower(cx, tiling),
            MatmulKernel::Matvec(launch) => launch,
        };
        let (vectors, matrix, space, size) = match launch.problem.vectors {
            Side::Left => (a, b, result.clone(), *size),
            Side::Right => (b, a, result.clone().transposed(), size.transposed()),
        };
        let loaded = Formula::of(vectors.access.operand.clone());
        let is_source = self.kind == MatmulKind::Linear && launch.problem.vectors == Side::Left;
        let (formula, dtype) = (if is_source { &task.source } else { &loaded }, vectors.access.dtype());
        let prologue = Prologue { formula, space: &vectors.space, dtype, norm: task.norm.as_ref() };
        Matvec {
            size,
            prologue,
            matrix: &matrix.access,
            epilogue: None,
            sink: &task.sink,
            space,
            portion: task.portion,
        }
        .lower(cx, launch)
    }
}

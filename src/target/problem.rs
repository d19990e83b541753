//! All that the choice of a kernel depends on. Profiles store these types, so a change to one needs a migration.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::MatrixType;
use crate::size::Size;
use crate::tensor::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Problem {
    /// As a GEMM and, if it is thin or small, as a matvec. One that only a matvec's epilogue can finish is no GEMM.
    Matmul {
        gemm: Option<GemmProblem>,
        matvec: Option<MatvecProblem>,
    },
    Attention(AttentionProblem),
    /// Whether a convolution is a GEMM. It counts the channels of a group, and no pixels, so that one packing of the
    /// weights serves every image.
    Conv {
        dtype: DType,
        is_deformable: bool,
        inputs: usize,
        outputs: usize,
        taps: usize,
    },
    /// Whether a plain 3 × 3 convolution takes the GEMM or a kernel of its own.
    Conv3x3 {
        dtype: DType,
        compute: ComputeType,
        inputs: usize,
        outputs: usize,
        pixels: usize,
    },
    Rows {
        op: RowOp,
        dtype: DType,
        is_dense: bool,
        rows: usize,
        length: usize,
    },
    /// `width` is that of a row of the results.
    Window {
        op: WindowOp,
        dtype: DType,
        is_channels_last: bool,
        results: usize,
        width: usize,
        taps: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RowOp {
    Reduce,
    Norm,
    Scan,
    TopK(usize),
    /// Of an image that is channels-last.
    GroupNorm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum WindowOp {
    Pool,
    Conv,
    Resize,
    Antialias,
    /// A convolution with few outputs. Its `taps` are those of all its channels.
    FewOutputs,
}

/// results[batches, m, n] = Σ a[batches, m, k] · b[batches, n, k].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GemmSize<S = usize> {
    pub batches: S,
    pub m: S,
    pub n: S,
    pub k: S,
}

/// What does a GEMM's multiplying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ComputeType {
    F32,
    I32,
    Matrices(MatrixType),
    /// Integer dot products of the codes of two quantised operands.
    Dots,
    /// Integer dot products of `I8` operands, which are read as `I32`.
    Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OperandLayout {
    pub is_k_major: bool,
    /// Its dtype, unless its loader has more to do than load it.
    pub stored: Option<DType>,
    /// Whether its lines are evenly spaced, aligned and of the matrices' type, so that a tensor layout can load it.
    pub has_leading_dimension: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GemmProblem {
    pub size: GemmSize,
    pub compute: ComputeType,
    pub a: OperandLayout,
    pub b: OperandLayout,
    /// Whether neighbouring results lie side by side, but too unevenly to be stored in vectors.
    pub has_unaligned_rows: bool,
}

/// Which operand of a matmul gives the vectors. The other is the matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Side {
    Left,
    Right,
}

/// Its `size` has the vectors as `a`, and the matrix as `b`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MatvecProblem {
    pub vectors: Side,
    pub size: GemmSize,
    pub is_k_major: bool,
    /// The matrix's type, if it is quantised and K-major.
    pub blocks: Option<DType>,
    /// Whether it is so, and lies in planes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repacked: bool,
    /// Whether it is quantised and K-major, and the vectors have 16 bits. They then lose nothing on matrix units.
    pub has_half_vectors: bool,
    /// How many columns its epilogue takes together, if it has one. That needs their whole sums, and so no split-K.
    pub epilogue_columns: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttentionProblem {
    /// Counted through the whole batch.
    pub heads: usize,
    /// How many of them share their keys and values.
    pub group: usize,
    pub queries: usize,
    pub keys: usize,
    pub head_size: usize,
    pub value_size: usize,
    /// The type of q, k and v, if they share one that matrices can load as they lie.
    pub matrices: Option<MatrixType>,
    /// Whether the heads have been padded for those, so that the result may be narrower than a value.
    pub is_padded: bool,
}

impl<S> GemmSize<S> {
    pub fn transposed(self) -> Self {
        Self { m: self.n, n: self.m, ..self }
    }

    pub fn map<T>(self, convert: impl Fn(S) -> T) -> GemmSize<T> {
        GemmSize { batches: convert(self.batches), m: convert(self.m), n: convert(self.n), k: convert(self.k) }
    }
}

impl GemmSize<Size> {
    /// The largest that it can be, for which its kernel is chosen.
    pub fn upper(self) -> GemmSize {
        self.map(Size::upper)
    }

    pub fn flops(self) -> Size {
        2 * self.batches * self.m * self.n * self.k
    }
}

impl GemmSize {
    pub fn results(self) -> usize {
        self.batches * self.m * self.n
    }
}

impl Problem {
    /// The sizes that an input can change, and the class of the problem without them.
    pub(super) fn without_sizes(mut self) -> (Self, Vec<usize>) {
        let sizes = match &mut self {
            Self::Matmul { gemm, matvec } => {
                // A kernel's name means the same in either layout, and a GEMM already tells the type of the vectors.
                if let Some(matvec) = matvec {
                    matvec.is_repacked = false;
                    matvec.has_half_vectors &= gemm.is_none();
                }
                let forms =
                    gemm.iter_mut().map(|gemm| &mut gemm.size).chain(matvec.iter_mut().map(|matvec| &mut matvec.size));
                forms.flat_map(|GemmSize { batches, m, n, k }| [batches, m, n, k]).collect()
            }
            Self::Attention(AttentionProblem { heads, queries, keys, .. }) => vec![heads, queries, keys],
            Self::Conv { .. } => Vec::new(),
            Self::Conv3x3 { pixels, .. } => vec![pixels],
            Self::Rows { rows, length, .. } => vec![rows, length],
            Self::Window { results, width, .. } => vec![results, width],
        };
        let sizes = sizes.into_iter().map(std::mem::take).collect();
        (self, sizes)
    }
}

/// For people. Two problems may read alike.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = |GemmSize { batches, m, n, k }| format!("{batches}x{m}x{n}x{k}");
        match *self {
            Self::Matmul { gemm: Some(GemmProblem { size, a, b, .. }), .. } => {
                let [a, b] = [a, b].map(|operand| operand.stored.map_or("computed", DType::name));
                write!(f, "matmul {} of {a} by {b}", sizes(size))
            }
            Self::Matmul { gemm: None, matvec } => {
                write!(f, "matvec {}", matvec.map_or(String::new(), |matvec| sizes(matvec.size)))
            }
            Self::Attention(AttentionProblem { heads, queries, keys, head_size, .. }) => {
                write!(f, "attention {heads}x{queries}x{keys} with heads of {head_size}")
            }
            Self::Conv { dtype, inputs, outputs, taps, .. } => write!(f, "Conv {outputs}x{inputs}x{taps} of {dtype}"),
            Self::Conv3x3 { dtype, inputs, outputs, pixels, .. } => {
                write!(f, "3x3 Conv {outputs}x{inputs}x{pixels} of {dtype}")
            }
            Self::Rows { op, dtype, rows, length, .. } => write!(f, "{op:?} {rows}x{length} of {dtype}"),
            Self::Window { op, dtype, results, taps, .. } => write!(f, "{op:?} {results}x{taps} of {dtype}"),
        }
    }
}

//! Migrates a profile's `choices`, a table of tuned kernels whose keys are text.
//!
//! Those keys leave out some of a problem, and so stand for each that they could have meant.

use std::iter::successors;

use super::MatrixType;
use super::problem::*;
use crate::tensor::DType;

/// The problems that `key` stands for. One that cannot be read never matched any.
pub fn problems(key: &str) -> Option<Vec<Problem>> {
    let words = Vec::from_iter(key.split([' ', ',']).filter(|word| !word.is_empty()));
    match words[..] {
        ["attention", sizes, "of", "depth", head_size, "and", value_size, "in", units] => {
            let ([heads, queries, keys], matrices) = (numbers(sizes)?, MatrixType::of(units.parse().ok()?));
            let (head_size, value_size) = (head_size.parse().ok()?, value_size.parse().ok()?);
            let groups = (1..=heads.min(256)).filter(|&group| heads.is_multiple_of(group));
            let problem = |group, is_padded| {
                let attention =
                    AttentionProblem { heads, group, queries, keys, head_size, value_size, matrices, is_padded };
                Problem::Attention(attention)
            };
            Some(groups.flat_map(|group| [problem(group, false), problem(group, true)]).collect())
        }
        ["projection", size, "of", ref vectors @ ..] => {
            let columns = if vectors.contains(&"pairs") { 2 } else { 1 };
            let matvecs = matvecs(vectors, gemm_size(size)?, Some(columns))?;
            Some(matvecs.into_iter().map(|matvec| Problem::Matmul { gemm: None, matvec: Some(matvec) }).collect())
        }
        ["product", size, "in", units, "of", ref rest @ ..] => matmuls(gemm_size(size)?, units.parse().ok()?, rest),
        _ => None,
    }
}

fn numbers<const N: usize>(text: &str) -> Option<[usize; N]> {
    text.split('x').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn gemm_size(text: &str) -> Option<GemmSize> {
    numbers(text).map(|[batches, m, n, k]| GemmSize { batches, m, n, k })
}

/// `words` are as in "F16 along k evenly by Q4_K along k", and then perhaps "or" and a matvec's.
fn matmuls(size: GemmSize, units: DType, words: &[&str]) -> Option<Vec<Problem>> {
    let mut forms = words.split(|&word| word == "or");
    let mut operands = forms.next()?.split(|&word| word == "by").map(|words| OperandLayout {
        is_k_major: words.contains(&"along"),
        stored: words.first().and_then(|dtype| dtype.parse().ok()),
        has_leading_dimension: words.contains(&"evenly"),
    });
    let (a, b) = (operands.next()?, operands.next()?);
    let plain = if units == DType::I32 { ComputeType::I32 } else { ComputeType::F32 };
    let compute = MatrixType::of(units).map_or(plain, ComputeType::Matrices);

    let mut all_matvecs = vec![None];
    if let Some(vectors) = forms.next() {
        let m: usize = vectors.first()?.parse().ok()?;
        let mut sizes = Vec::from_iter([size, size.transposed()].into_iter().filter(|size| size.m == m));
        if sizes.is_empty() {
            // A mixture of experts, whose matvec has a batch for each choice. These classes cover any count of those.
            let counts = successors(Some(1usize), |count| count.checked_add(count / 4 + 1));
            let counts = counts.take_while(|&count| count <= size.batches.max(8));
            sizes.extend(counts.map(|batches| GemmSize { batches, m, ..size }));
        }
        let is_possible = |matvec: &MatvecProblem| [None, a.stored, b.stored].contains(&matvec.blocks);
        let matvecs = sizes.into_iter().filter_map(|size| matvecs(vectors, size, None)).flatten();
        all_matvecs = matvecs.filter(is_possible).map(Some).collect();
    }
    let gemms = [false, true].map(|has_unaligned_rows| Some(GemmProblem { size, compute, a, b, has_unaligned_rows }));
    Some(all_matvecs.into_iter().flat_map(|matvec| gemms.map(|gemm| Problem::Matmul { gemm, matvec })).collect())
}

/// `words` are as in "1 vectors on the left, by turns of 4x8", and then perhaps "in pairs" and "16 bits by Q4_K".
fn matvecs(words: &[&str], size: GemmSize, epilogue_columns: Option<usize>) -> Option<Vec<MatvecProblem>> {
    use DType::*;
    let [_, "vectors", "on", "the", side, "by", "turns", "of", turn, ref rest @ ..] = words[..] else { return None };
    let (vectors, [span, step]) = (if side == "left" { Side::Left } else { Side::Right }, numbers(turn)?);
    let has_half_vectors = rest.contains(&"bits");
    let dtypes = match span {
        _ if has_half_vectors => vec![Some(rest.last()?.parse().ok()?)],
        1 => vec![None],
        2 => [Q8_0, Q2_K, Q3_K, Q6_K].map(Some).into(),
        _ => [Q4_0, Q4_1, Q5_0, Q5_1, Q4_K, Q5_K, IQ4_NL, IQ4_XS, Q4_F32].map(Some).into(),
    };
    let is_k_major = step > 1;
    let matvec = |blocks| MatvecProblem {
        vectors,
        size,
        is_k_major,
        blocks,
        is_repacked: false,
        has_half_vectors,
        epilogue_columns,
    };
    Some(dtypes.into_iter().map(matvec).collect())
}

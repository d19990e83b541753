//! Range, rounding and accumulation.

use graphrun::{DType, Tensor, Tensors};

use crate::support::{expect, floats, graph, results};

#[test]
fn bf16_operands_never_pass_through_f16() {
    let nodes = r#""dense": MatMul(a: "a", b: "b"), "view": Transpose(x: "at"), "strided": MatMul(a: "view", b: "b")"#;
    // A matrix-vector product, and one of whole tiles. Each sums k terms of 131072 / k.
    for (m, k) in [(1, 1), (64, 64)] {
        let inputs = [
            format!("a: BF16 [{m}, {k}] = Fill(131072)"),
            format!("at: BF16 [{k}, {m}] = Fill(131072)"),
            format!("b: BF16 [{k}, {m}] = Fill(\"1 / {k}\")"),
        ];
        let graph = graph(&inputs.each_ref().map(String::as_str), nodes, &["dense", "strided"]);
        expect(&graph, 0.0, &[("dense", &vec![131072.0; m * m]), ("strided", &vec![131072.0; m * m])]);
    }
}

#[test]
fn sums_of_f16_are_kept_in_f32() {
    let nodes =
        r#""large": MatMul(a: "x", b: "x", dtype: F32), "dot": MatMul(a: "ones", b: "ones"), "sum": Sum(x: "ones")"#;
    let graph = graph(&["x: F16 [2] = Fill(256)", "ones: F16 [4096] = Fill(1)"], nodes, &["large", "dot", "sum"]);
    expect(&graph, 0.0, &[("large", &[131072.0]), ("dot", &[4096.0]), ("sum", &[4096.0])]);
}

#[test]
fn a_norm_does_not_square_in_f16() {
    expect(&graph(&["x: F16 [2] = Fill(300)"], r#""y": RmsNorm(x: "x")"#, &["y"]), 1e-3, &[("y", &[1.0, 1.0])]);
}

#[test]
fn variance_survives_a_large_mean() {
    let graph = graph(&["x: F32 [3] = Range(start: 10000)"], r#""y": LayerNorm(x: "x")"#, &["y"]);
    expect(&graph, 1e-3, &[("y", &[-1.2247, 0.0, 1.2247])]);
}

#[test]
fn tanh_saturates() {
    let nodes = r#""tanh": Tanh(x: "x"), "gelu": Gelu(x: "g", tanh: true)"#;
    let graph =
        graph(&["x: F32 [2] = Values([100, -100])", "g: F32 [2] = Values([20, -14])"], nodes, &["tanh", "gelu"]);
    expect(&graph, 1e-6, &[("tanh", &[1.0, -1.0]), ("gelu", &[20.0, 0.0])]);
}

#[test]
fn pow_takes_a_negative_base() {
    let graph = graph(&["x: F32 [2] = Fill(-2)", "e: F32 [2] = Values([2, 3])"], r#""y": Pow(a: "x", b: "e")"#, &["y"]);
    expect(&graph, 1e-5, &[("y", &[4.0, -8.0])]);
}

/// The bits of `values` once they are copied to a 16-bit type, by each of the executors.
fn narrowed(values: &[f32], dtype: DType) -> impl Iterator<Item = (&'static str, Vec<u16>)> {
    let graph = graph(&["x: F32 [\"n\"]"], &format!(r#""y": Cpy(x: "x", dtype: {dtype})"#), &["y"]);
    let bits = |tensor: &Tensor| tensor.bytes().as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes)).collect();
    let results = results(&graph, &Tensors::new().with("x", floats(&[values.len()], values)));
    results.into_iter().map(move |(label, outputs)| (label, bits(&outputs["y"])))
}

#[test]
fn bf16_rounds_to_even_and_keeps_nan() {
    for (label, bits) in
        narrowed(&[0x3f80_8000, 0x3f81_8000, 0x7f80_0001, 0x7fff_ffff].map(f32::from_bits), DType::BF16)
    {
        assert_eq!(bits[..2], [0x3f80, 0x3f82], "{label}");
        assert!(bits[2..].iter().all(|bits| bits & 0x7fff > 0x7f80), "{label}: {bits:x?}");
    }
}

#[test]
fn f16_rounds_to_nearest_and_overflows_to_infinity() {
    for (label, bits) in narrowed(&[1.0 + 3.0 / 2048.0, 65520.0], DType::F16) {
        assert_eq!(bits, [0x3c02, 0x7c00], "{label}");
    }
}

#[test]
fn quantising_survives_zeros_and_sends_ties_away_from_zero() {
    let block = |head: [f32; 3]| [&[0.0; 32][..], &head, &[0.0; 29]].concat();
    let x = format!("x: F32 [64] = Values({:?})", block([127.0, 2.5, -2.5]));
    expect(&graph(&[&x], r#""y": Cpy(x: "x", dtype: Q8_0)"#, &["y"]), 0.0, &[("y", &block([127.0, 3.0, -3.0]))]);
}

#[test]
fn a_depthwise_convolution_multiplies_its_padding_as_any_other_does() {
    let inputs = ["x: F32 [1, 1, 2] = Fill(1)", "w: F32 [1, 1, 2] = Values([inf, 1])"];
    let graph = graph(&inputs, r#""y": Conv1d(x: "x", w: "w", pad: [1, 0]), "is_nan": IsNaN(x: "y")"#, &["is_nan"]);
    expect(&graph, 0.0, &[("is_nan", &[1.0, 0.0])]);
}

#[test]
#[cfg(feature = "runtime")]
fn a_check_allows_what_kernels_may_differ_in() {
    use crate::support::matches_reference;
    let (x, w) = ("x: F32 [1, 1, 5, 7] = Normal(seed: 1)", "w: F32 [1, 2, 3, 1] = Values([NaN, 1, 2, 3, inf, 4])");
    matches_reference(&graph(&[x, w], r#""y": ConvTranspose2d(x: "x", w: "w", stride: [3, 1], pad: 1)"#, &["y"]));
    let signed_zeros =
        r#""blocks": Cpy(x: "x", dtype: Q6_K), "values": Cpy(x: "blocks", dtype: BF16), "y": Rsqrt(x: "values")"#;
    matches_reference(&graph(&["x: I32 [4, 256] = Normal(seed: 1, std: 3)"], signed_zeros, &["y"]));
    let late_infinity = ["q: F16 [1, 1, 8, 16] = Fill(1)", "v: F16 [1, 1, 8, 16] = Range(step: 700)"];
    matches_reference(&graph(&late_infinity, r#""y": Attention(q: "q", k: "q", v: "v", causal: true)"#, &["y"]));
}

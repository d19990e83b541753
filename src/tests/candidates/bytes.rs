//! Matmuls and convolutions of 8-bit integers.

use super::*;

/// Emulated fragments would leave bytes no tiles but those of sliced-K.
fn caps_for_bytes(device: &Device) -> Caps {
    Caps { emulates_fragments: false, ..caps(device, true) }
}

/// Checks the smallest tiles for a graph of any bytes.
fn check_bytes(inputs: &[(&str, &str, &str)], nodes: &str) {
    let device = Device::open().unwrap();
    let text = graph(inputs, nodes).replace("Normal", "Uniform").replace("std: 0.5", "low: -128, high: 128");
    assert!(!check(&device, caps_for_bytes(&device), &text, is_small_and_unsplit).is_empty());
}

fn is_small_and_unsplit(kernel: &str) -> bool {
    kernel.starts_with("tile 32x32") && kernel.ends_with("split 1")
}

/// A matmul of bytes whose values lie within `range`.
fn of_bytes(m: usize, n: usize, k: usize, range: &str) -> String {
    let (a, b) = (format!("{m}, {k}"), format!("{k}, {n}"));
    let text = graph(&[("a", "I8", &a), ("b", "I8", &b)], r#""y": MatMul(a: "a", b: "b")"#);
    text.replace("Normal", "Uniform").replace("std: 0.5", range)
}

#[test]
fn matrices_of_bytes_sum_exactly() {
    let device = Device::open().unwrap();
    let caps = caps_for_bytes(&device);
    let text = of_bytes(37, 43, 4100, "low: -128, high: 128");
    let is_for_bytes = |kernel: &str| BYTE_TILES.iter().any(|tile| kernel == format!("{tile}, split 1"));
    let is_small =
        |kernel: &str| kernel.starts_with("tile 32x32") && (kernel.ends_with("split 1") || kernel.ends_with("split 2"));
    let checked = check(&device, caps.clone(), &text, |kernel| is_small(kernel) || is_for_bytes(kernel));
    assert!(!checked.is_empty());
    assert_eq!(checked.iter().any(|kernel| kernel.contains("in subgroups")), caps.byte_matrices.is_some());
}

/// In the second, each of four subgroups has as many of the largest products as f32 can sum. In the third they have more.
#[test]
fn slices_of_bytes_sum_exactly() {
    let device = Device::open().unwrap();
    let caps = caps(&device, true);
    let has_slices = caps.has_fragments(crate::target::MatrixType::F16);
    let is_sliced = |tile: &&Tile| matches!(tile.tier, Tier::SlicedK { .. });
    let sliced = Vec::from_iter(BYTE_TILES.iter().filter(is_sliced).map(|tile| format!("{tile}, split 1")));
    let (any, largest) = ("low: -128, high: 128", "low: -128, high: -126");
    for (k, range, tiles) in [(200, any, 3), (4096, largest, 3), (4400, largest, 2)] {
        let checked = check(&device, caps.clone(), &of_bytes(11, 18, k, range), |kernel| {
            sliced.iter().any(|tile| tile == kernel)
        });
        assert_eq!(checked.len(), if has_slices { tiles } else { 0 }, "{checked:?}");
    }
}

/// A chunk of the patches then has two pixels, and the last one reaches past K.
#[test]
fn channels_that_end_in_half_a_chunk_are_not_padded_further() {
    let conv = r#""y": Conv2d(x: "x", w: "w", pad: 1, stride: 2)"#;
    let picture = graph(&[("x", "F16", "2, 3, 9, 7"), ("w", "F16", "20, 3, 3, 3")], conv);
    check_on_gpu(&picture, is_small_and_unsplit, &["32x32"]);
    let bytes = [("x", "I8", "2, 80, 5, 3"), ("w", "I8", "20, 40, 1, 1")];
    let pointwise = r#""y": Conv2d(x: "x", w: "w", groups: 2, dtype: I32)"#;
    check_bytes(&bytes, pointwise);

    let h200 = Target::load("tests/targets/h200.ron").unwrap();
    let plan = |text: &str| Graph::parse(text).unwrap().plan(&h200).unwrap().to_string();
    assert!(plan(&picture).contains("x:packed: F16 [2, 9, 7, 1, 4]"));
    assert!(!plan(&graph(&bytes, pointwise)).contains("Pad x"));
}

/// As a model in 8 bits ends a block. The residual is fetched ahead where K is short, and tiles end within the rows.
#[test]
fn a_matmul_of_bytes_takes_a_residual_of_bytes() {
    let nodes = r#""sums": Linear(x: "x", w: "w"), "y": Add(a: "sums", b: "residual", dtype: I8)"#;
    check_bytes(&[("x", "I8", "71, 48"), ("w", "I8", "40, 48"), ("residual", "I8", "71, 40")], nodes);
}

/// The padding is not 0, and the sums are beyond what f32 holds exactly.
#[test]
fn every_kernel_for_a_convolution_of_bytes_sums_exactly() {
    let device = Device::open().unwrap();
    let caps = caps_for_bytes(&device);
    let inputs = [("x", "I8", "1, 160, 9, 19"), ("w", "I8", "35, 160, 3, 3"), ("zero", "I8", "")];
    let text = graph(&inputs, r#""y": Conv2d(x: "x", w: "w", pad_value: "zero", pad: 1, dtype: I32)"#);
    let text = text.replace("Normal", "Uniform").replace("std: 0.5", "low: 110, high: 128");
    let is_wanted =
        |kernel: &str| kernel == "halo" || (kernel.starts_with("tile 32x32") && kernel.ends_with("split 2"));
    let checked = check(&device, caps.clone(), &text, is_wanted);
    assert!(!checked.is_empty());
    assert_eq!(checked.contains("halo"), caps.byte_matrices.is_some());
}

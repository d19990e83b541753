//! FP8 bases and adapters, with and without scales.

use std::fs;
use std::path::{Path, PathBuf};

use graphrun::{DType, Merge, MergeSummary, Tensor, TensorFile};
use serde_json::json;

use crate::support::*;
use crate::writers::*;

/// 1, 2, 4 and -8.
const E4M3: [u8; 4] = [0x38, 0x40, 0x48, 0xd0];
const E5M2: [u8; 4] = [0x3c, 0x40, 0x44, 0xc8];

fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::from_f32(shape, values).unwrap()
}

/// A base whose `fc.weight` is FP8 and comes last, and an adapter that adds `diff` to it.
fn files(work: &Workspace, weight: (&str, &[u8]), others: &Named, diff: &Tensor) -> (PathBuf, Merge) {
    let mut entries: Vec<_> = others.iter().map(|(name, tensor)| f32_entry(name, tensor)).collect();
    entries.push(("fc.weight", weight.0, diff.shape(), weight.1));
    let base = work.write("base.safetensors", safetensors_bytes(json!({}), &entries));
    let request = work.request(&base, &[(&work.save("adapter.safetensors", &[("fc.diff", diff)]), 1.0)]);
    (work.output(&base), request)
}

fn run(request: &Merge) -> MergeSummary {
    request.plan().unwrap().run(&DEVICE).unwrap()
}

fn last_bytes(path: &Path, count: usize) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    bytes.split_off(bytes.len() - count)
}

fn tensor(path: &Path, name: &str) -> Tensor {
    TensorFile::open(path).unwrap().tensor(name).unwrap()
}

#[test]
fn values_are_decoded_added_and_rounded() {
    let diff = floats(&[2, 2], &[0.4, -4.0, 0.1, 0.0]);
    // 1.4 becomes 1.375 or 1.5, and 4.1 becomes 4.
    for (dtype, stored, expected) in
        [("F8_E4M3", E4M3, [0x3b, 0xc0, 0x48, 0xd0]), ("F8_E5M2", E5M2, [0x3e, 0xc0, 0x44, 0xc8])]
    {
        let work = Workspace::new();
        let (out, mut request) = files(&work, (dtype, &stored), &[], &diff);
        run(&request);
        assert_eq!(last_bytes(&out, 4), expected);
        assert_eq!(TensorFile::open(&out).unwrap().stored_dtype("fc.weight"), Some(dtype));

        run(request.dtype(DType::F32));
        assert_eq!(tensor(&out, "fc.weight").to_f32(), [1.4, -2.0, 4.1, -8.0]);
    }
}

#[test]
fn an_adapter_may_be_fp8() {
    let (work, w) = (Workspace::new(), random(&[4, 4]));
    let factors =
        [("fc.lora_A.weight", "F8_E4M3", &[1, 4][..], &E4M3[..]), ("fc.lora_B.weight", "F8_E5M2", &[4, 1], &E5M2)];
    let adapter = work.write("adapter.safetensors", safetensors_bytes(json!({}), &factors));
    let out = work.merge(&work.save("base.safetensors", &[("fc.weight", &w)]), &[(&adapter, 1.0)]);
    let values = floats(&[1, 4], &[1.0, 2.0, 4.0, -8.0]);
    assert_close(&out["fc.weight"], &plus(&w, 1.0, &product(&transposed(&values), &values)));
}

#[test]
fn a_scale_applies_to_its_block_and_stays() {
    // Twos, to each of which the adapter adds twice its scale.
    let cases = [
        ("fc.scale_weight", scalar(0.5), [1.0; 8]),
        ("fc.weight_scale", floats(&[2, 1], &[0.5, 3.0]), [1.0, 1.0, 1.0, 1.0, 6.0, 6.0, 6.0, 6.0]),
        ("fc.weight_scale_inv", floats(&[1, 2], &[0.5, 3.0]), [1.0, 1.0, 6.0, 6.0, 1.0, 1.0, 6.0, 6.0]),
    ];
    for (name, scale, diff) in cases {
        let work = Workspace::new();
        let (out, mut request) = files(&work, ("F8_E4M3", &[E4M3[1]; 8]), &[(name, &scale)], &floats(&[2, 4], &diff));
        run(&request);
        assert_eq!((last_bytes(&out, 8), tensor(&out, name)), (vec![E4M3[2]; 8], scale.clone()));

        run(request.dtype(DType::BF16));
        assert_eq!((tensor(&out, "fc.weight").to_f32(), tensor(&out, name)), (vec![4.0; 8], scale));
    }
}

#[test]
fn a_scale_is_raised_where_values_would_be_clipped() {
    let (work, scales) = (Workspace::new(), floats(&[2, 1], &[0.5, 0.5]));
    let diff = floats(&[2, 2], &[0.5, 0.0, 510.0, 0.0]);
    let (out, request) = files(&work, ("F8_E4M3", &E4M3), &[("fc.weight_scale", &scales)], &diff);
    let summary = run(&request);
    // The second row, 512 and -4, is 256 and -2 under a scale of 2.
    assert_eq!(tensor(&out, "fc.weight_scale").to_f32(), [0.5, 2.0]);
    assert_eq!(last_bytes(&out, 4), [0x40, 0x40, 0x78, 0xc0]);
    assert!(summary.warnings()[0].contains("scales of 1 tensor were raised") && summary.kept_share() == Some(1.0));
}

#[test]
fn converting_all_leaves_scales_as_they_are() {
    let (work, scale, w) = (Workspace::new(), scalar(0.123_456), random(&[2, 2]));
    let scales = ["fc.weight_scale_inv", "fc.input_scale", "attn.k_scale", "other.scale_input"];
    let others = [&scales.map(|name| (name, &scale))[..], &[("norm.scale", &w), ("plain.weight", &w)]].concat();
    let (out, _) = files(&work, ("F8_E4M3", &E4M3), &others, &w);
    let adapter = work.save("adapter.safetensors", &[("plain.diff", &w)]);
    run(work.request(&work.path("base.safetensors"), &[(&adapter, 1.0)]).dtype(DType::BF16).convert_all(true));
    scales.iter().for_each(|name| assert_eq!(tensor(&out, name), scale));
    assert_eq!((tensor(&out, "norm.scale").dtype(), last_bytes(&out, 4)), (DType::BF16, E4M3.to_vec()));
}

#[test]
fn a_change_that_would_round_away_gets_a_wider_type_unless_the_type_is_kept() {
    for (change, expected) in [(0.0625, DType::BF16), (0.0001, DType::F32)] {
        let work = Workspace::new();
        let (out, mut request) = files(&work, ("F8_E4M3", &E4M3), &[], &floats(&[2, 2], &[change; 4]));
        run(&request);
        let merged = tensor(&out, "fc.weight");
        assert_eq!((merged.dtype(), merged.to_f32()), (expected, [1.0, 2.0, 4.0, -8.0].map(|w| w + change).to_vec()));

        let summary = run(request.keep_dtype(true));
        assert!(summary.kept_share() == Some(0.0) && summary.warnings()[0].contains("such as BF16"), "{summary}");
        assert_eq!(last_bytes(&out, 4), E4M3);
    }
}

#[test]
fn a_widened_weight_holds_its_true_values_and_can_be_merged_into_again() {
    let (work, diff) = (Workspace::new(), floats(&[2, 2], &[0.015625; 4]));
    let (out, request) =
        files(&work, ("F8_E4M3", &E4M3), &[("fc.weight_scale", &floats(&[2, 1], &[0.5, 0.25]))], &diff);
    run(&request);
    let expected = floats(&[2, 2], &[0.515625, 1.015625, 1.015625, -1.984375]);
    assert_eq!(tensor(&out, "fc.weight"), expected.convert(DType::BF16).unwrap());
    assert_eq!(tensor(&out, "fc.weight_scale").to_f32(), [1.0; 2]);

    let again = work.path("again.safetensors");
    run(Merge::new(&out, &again).adapter(work.path("adapter.safetensors"), -1.0));
    assert_eq!(tensor(&again, "fc.weight").to_f32(), [0.5, 1.0, 1.0, -2.0]);
}

#[test]
fn with_no_scale_to_raise_a_value_is_never_clipped() {
    // The run finds the one large value of the tall tensor, and the sample that of the short one.
    for (dtype, one, large) in [("F8_E4M3", E4M3[0], 511.0), ("F8_E5M2", E5M2[0], 65535.0)] {
        for height in [2, 4096] {
            let work = Workspace::new();
            let diff = matrix(&[height, 64], |row, column| if (row, column) == (height - 1, 5) { large } else { 1.0 });
            let (out, mut request) = files(&work, (dtype, &vec![one; height * 64]), &[], &diff);
            assert!(run(&request).warnings()[0].contains("BF16 for \"fc.weight\""));
            assert_eq!(tensor(&out, "fc.weight").to_f32(), diff.to_f32().iter().map(|d| d + 1.0).collect::<Vec<_>>());

            let error = request.keep_dtype(true).plan().unwrap().run(&DEVICE).unwrap_err();
            assert!(error.message().contains(&format!("too large for {dtype}")), "{error}");
        }
    }
}

#[test]
fn scales_whose_meaning_is_unclear_are_refused() {
    let (work, w) = (Workspace::new(), random(&[2, 2]));
    let (_, request) = files(&work, ("F8_E4M3", &E4M3), &[("fc.weight_scale_inv", &random(&[3, 1]))], &w);
    assert_refused(&request, &["fc.weight_scale_inv", "blocks"]);
    let (_, request) = files(&work, ("F32", w.bytes()), &[("fc.weight_scale", &scalar(2.0))], &w);
    assert_refused(&request, &["fc.weight_scale", "may or may not"]);
}

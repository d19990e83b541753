//! Changes that a tensor's own type would round away or clip.

use std::ops::ControlFlow;

use graphrun::{DType, ErrorKind, Target, Tensor, TensorFile};
use serde_json::json;

use crate::support::*;
use crate::writers::*;

const UP: &str = "blk.0.ffn_up.weight";
const UP_DIFF: &str = "model.layers.0.mlp.up_proj.diff";

fn stored(shape: &[usize], dtype: DType) -> Tensor {
    random(shape).convert(dtype).unwrap()
}

/// Checks that `got` is off from `expected` by less than half of the way from `base`.
#[track_caller]
fn assert_kept(got: &Tensor, base: &Tensor, expected: &Tensor) {
    let distance = |a: &Tensor| a.to_f64().iter().zip(expected.to_f64()).map(|(a, b)| (a - b).powi(2)).sum::<f64>();
    let error = (distance(got) / distance(base)).sqrt();
    assert!(error < 0.5, "{got:?} is off by {error} of its change");
}

#[test]
fn a_block_type_gives_way_to_the_smallest_type_that_keeps_the_change() {
    use DType::*;
    let cases = [
        (Q4_0, 1.0, Q4_0),
        (Q4_0, 0.02, Q8_0),
        (Q4_0, 0.002, F16),
        (Q4_0, 0.0001, F32),
        (Q6_K, 0.2, Q6_K),
        (Q6_K, 0.002, F16),
        (Q8_0, 0.02, Q8_0),
        (Q8_0, 0.001, F16),
    ];
    for (own, scale, expected) in cases {
        let (work, w, diff) = (Workspace::new(), stored(&[64, 256], own), random(&[64, 256]));
        let base = gguf(&work, "llama", &[(UP, &w), ("blk.0.ffn_down.weight", &w)]);
        let request = work.request(&base, &[(&work.save("adapter.safetensors", &[(UP_DIFF, &diff)]), scale)]);
        let (out, summary) = work.run(&base, &request);
        assert_eq!((out[UP].dtype(), &out["blk.0.ffn_down.weight"]), (expected, &w), "{own} at {scale}");
        assert_kept(&out[UP], &w, &plus(&w, scale as f32, &diff));
        assert_eq!(summary.warnings().len(), usize::from(expected != own), "{:?}", summary.warnings());
        assert_eq!(request.plan().unwrap().summary().bytes(), summary.bytes(), "the plan did not foresee it");
    }
}

#[test]
fn a_half_becomes_f32_only_where_it_must() {
    for dtype in [DType::BF16, DType::F16] {
        let (w, a, b) = (stored(&[48, 300], dtype), random(&[2, 300]), random(&[48, 2]));
        let base = [("faint.weight", &w), ("strong.weight", &w)];
        let adapter = [
            ("faint.lora_A.weight", &a),
            ("faint.lora_B.weight", &b),
            ("faint.alpha", &scalar(2e-5)),
            ("strong.lora_A.weight", &a),
            ("strong.lora_B.weight", &b),
        ];
        let out = merge_files(&base, &adapter, 1.0);
        assert_eq!((out["faint.weight"].dtype(), out["strong.weight"].dtype()), (DType::F32, dtype));
        assert_kept(&out["faint.weight"], &w, &plus(&w, 1e-5, &product(&b, &a)));
    }
}

#[test]
fn a_plan_foresees_what_every_kind_of_adapter_needs() {
    let (work, w) = (Workspace::new(), stored(&[48, 600], DType::BF16));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let [a, b, w1, w2] = [[2, 600], [48, 2], [4, 20], [12, 30]].map(|shape| random(&shape));
    let (lengths, saved) = (matrix(&[48], |_, _| 20.0), random(&[48, 600]));
    let kinds: [&Named; 5] = [
        &[("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b)],
        &[("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b), ("fc.lora_magnitude_vector", &lengths)],
        &[("fc.hada_w1_a", &b), ("fc.hada_w1_b", &a), ("fc.hada_w2_a", &b), ("fc.hada_w2_b", &a)],
        &[("fc.lokr_w1", &w1), ("fc.lokr_w2", &w2)],
        &[("fc.weight", &saved)],
    ];
    for keys in kinds {
        let adapter = work.save("adapter.safetensors", keys);
        for (scale, expected) in [(0.02, DType::BF16), (0.0003, DType::F32)] {
            let mut request = work.request(&base, &[(&adapter, scale)]);
            let planned = request.plan().unwrap().summary().to_string();
            let out = work.run(&base, &request).0;
            assert!(planned.ends_with(&expected.to_string()) && out["fc.weight"].dtype() == expected, "{planned}");
            assert_kept(&out["fc.weight"], &w, &work.run(&base, request.dtype(DType::F32)).0["fc.weight"]);
        }
    }
}

#[test]
fn a_saved_layer_that_training_barely_moved_is_kept_too() {
    let ones = matrix(&[64], |_, _| 1.0);
    let trained = plus(&ones, 0.001, &random(&[64]));
    let out = merge_files(&[("norm.weight", &ones.convert(DType::BF16).unwrap())], &[("norm.weight", &trained)], 1.0);
    assert_eq!(out["norm.weight"], trained);
}

#[test]
fn a_change_that_the_sample_misses_is_found_by_the_run() {
    for (own, scale, expected) in
        [(DType::Q4_0, 0.002, DType::F16), (DType::Q8_0, 0.0001, DType::F32), (DType::BF16, 0.0001, DType::F32)]
    {
        let (work, w, noise) = (Workspace::new(), stored(&[4096, 256], own), at(&random(&[1, 256])));
        let diff = matrix(w.shape(), |row, column| if row == 4095 { scale * noise(0, column) } else { 0.0 });
        let base = gguf(&work, "llama", &[(UP, &w)]);
        let plan =
            work.request(&base, &[(&work.save("adapter.safetensors", &[(UP_DIFF, &diff)]), 1.0)]).plan().unwrap();
        let mut reports = Vec::new();
        let record = |done| {
            reports.push(done);
            ControlFlow::Continue(())
        };
        let summary = plan.run_with(&DEVICE, &Target::portable(), record).unwrap();

        let out = TensorFile::open(work.output(&base)).unwrap().tensor(UP).unwrap();
        assert_eq!(out.dtype(), expected);
        assert_kept(&rows(&out, [4095]), &rows(&w, [4095]), &rows(&plus(&w, 1.0, &diff), [4095]));
        assert!(summary.bytes() > plan.summary().bytes() && summary.warnings()[0].contains(UP), "{summary}");
        assert!(reports.is_sorted() && reports.last() == Some(&plan.summary().bytes()));
        assert_eq!(work.listing(""), ["adapter.safetensors", "base.gguf", "out.gguf"]);
    }
}

#[test]
fn a_dora_by_columns_cannot_be_sampled_and_is_kept_all_the_same() {
    let (w, a, b) = (stored(&[40, 16], DType::BF16), random(&[2, 16]), random(&[40, 2]));
    let v = plus(&w, 1e-4, &product(&b, &a));
    let value = at(&v);
    let lengths = matrix(&[1, 16], |_, column| (0..40).map(|row| value(row, column).powi(2)).sum::<f32>().sqrt());
    let adapter = [
        ("fc.lora_down.weight", &a),
        ("fc.lora_up.weight", &b),
        ("fc.alpha", &scalar(2e-4)),
        ("fc.dora_scale", &lengths),
    ];
    assert_kept(&merge_files(&[("fc.weight", &w)], &adapter, 1.0)["fc.weight"], &w, &v);
}

#[test]
fn the_rows_of_a_fused_tensor_that_no_adapter_changes_are_widened_with_the_rest() {
    let (work, name) = (Workspace::new(), "double_blocks.0.img_attn.qkv.weight");
    let (w, diff) = (stored(&[24, 64], DType::BF16), random(&[8, 64]));
    let adapter = work.save("adapter.safetensors", &[("transformer.transformer_blocks.0.attn.to_k.diff", &diff)]);
    let out = &work.merge(&work.save("base.safetensors", &[(name, &w)]), &[(&adapter, 1e-4)])[name];
    assert_kept(&rows(out, 8..16), &rows(&w, 8..16), &plus(&rows(&w, 8..16), 1e-4, &diff));
    assert_eq!(rows(out, (0..8).chain(16..24)), rows(&w, (0..8).chain(16..24)));
}

#[test]
fn what_ggml_does_not_multiply_is_widened_only_to_f32() {
    let (work, name, w) = (Workspace::new(), "blk.0.ffn_gate_inp.weight", stored(&[8, 256], DType::Q4_0));
    let adapter = work.save("adapter.safetensors", &[("model.layers.0.mlp.gate.diff", &random(&[8, 256]))]);
    assert_eq!(work.merge(&gguf(&work, "llama", &[(name, &w)]), &[(&adapter, 0.02)])[name].dtype(), DType::F32);
}

#[test]
fn a_config_asks_for_f32_if_most_of_the_adapter_needs_it() {
    for (strong_rows, stated) in [(4, "float32"), (16, "bfloat16")] {
        let work = Workspace::new();
        let [faint, strong, other] = [8, strong_rows, 100].map(|rows| stored(&[rows, 32], DType::BF16));
        let tensors = [("faint.weight", &faint), ("strong.weight", &strong), ("other.weight", &other)];
        let base = work.model(json!({ "dtype": "bfloat16" }), &tensors);
        let little = plus(&faint, -0.9999, &faint);
        work.merge(
            &base,
            &[(&work.save("adapter.safetensors", &[("faint.diff", &little), ("strong.diff", &strong)]), 1.0)],
        );
        assert_eq!(work.json("out/config.json")["dtype"], stated);
    }
}

#[test]
fn a_type_that_the_user_chose_stays_and_its_loss_is_reported() {
    let (work, w) = (Workspace::new(), stored(&[8, 64], DType::BF16));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let request = work.request(&base, &[(&work.save("adapter.safetensors", &[("fc.diff", &random(&[8, 64]))]), 1e-5)]);
    for chosen in [request.clone().dtype(DType::BF16), request.clone().keep_dtype(true)] {
        let (out, summary) = work.run(&base, chosen);
        assert_eq!(out["fc.weight"].dtype(), DType::BF16);
        assert!(summary.warnings()[0].contains("such as F32"), "{summary}");
    }
}

#[test]
fn f16_is_widened_where_it_would_overflow_and_refused_if_it_was_chosen() {
    let (work, w) = (Workspace::new(), stored(&[2048, 64], DType::F16));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let diff = matrix(w.shape(), |row, column| if (row, column) == (2047, 3) { 1e5 } else { 0.5 });
    let mut request = work.request(&base, &[(&work.save("adapter.safetensors", &[("fc.diff", &diff)]), 1.0)]);
    assert_eq!(work.run(&base, &request).0["fc.weight"], plus(&w, 1.0, &diff));

    let error = request.dtype(DType::F16).plan().unwrap().run(&DEVICE).unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.message().contains("too large for F16"), "{error}");
}

#[test]
fn converting_to_f16_refuses_what_overflows_but_not_what_was_infinite() {
    for (value, fits) in [(f32::NEG_INFINITY, true), (-1e5, false)] {
        let (work, w) = (Workspace::new(), random(&[2, 2]));
        let base = work.save("base.safetensors", &[("fc.weight", &w), ("mask", &matrix(&[2, 2], |_, _| value))]);
        let mut request = work.request(&base, &[(&work.save("adapter.safetensors", &[("fc.diff", &w)]), 1.0)]);
        let result = request.dtype(DType::F16).convert_all(true).plan().unwrap().run(&DEVICE);
        assert_eq!((result.is_ok(), work.output(&base).exists()), (fits, fits), "{result:?}");
    }
}

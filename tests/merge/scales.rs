//! Adapters that keep their scale elsewhere than PEFT does: in a file's header, or in the config of mlx-lm.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;
use crate::writers::*;

fn with_metadata(work: &Workspace, metadata: Value, tensors: &Named) -> PathBuf {
    let entries: Vec<_> = tensors.iter().map(|(key, tensor)| f32_entry(key, tensor)).collect();
    work.write("adapter/pytorch_lora_weights.safetensors", safetensors_bytes(metadata, &entries))
}

fn embedded(config: Value) -> Value {
    json!({ "lora_adapter_metadata": config.to_string() })
}

#[test]
fn a_header_gives_each_component_its_scale() {
    let (work, w, a, b) = (Workspace::new(), random(&[6, 5]), random(&[4, 5]), random(&[6, 4]));
    let names = ["transformer.fc.weight", "text_encoder.fc.weight"];
    let base = work.save("base.safetensors", &names.map(|name| (name, &w)));
    let keys = [
        ("transformer.fc.lora_A.weight", &a),
        ("transformer.fc.lora_B.weight", &b),
        ("text_encoder.fc.lora_A.weight", &a),
        ("text_encoder.fc.lora_B.weight", &b),
    ];
    let patterns = json!({
        "transformer.r": 2, "transformer.rank_pattern": { "fc": 4 }, "transformer.use_rslora": true,
        "transformer.lora_alpha": 1, "transformer.alpha_pattern": { "^fc": 6 },
        "text_encoder.r": 4, "text_encoder.lora_alpha": 2,
    });
    let cases = [
        (embedded(json!({ "transformer.r": 4, "transformer.lora_alpha": 16 })), [4.0, 1.0]),
        (embedded(patterns), [3.0, 0.5]),
        (embedded(json!({ "peft_type": "LORA", "r": 4, "lora_alpha": 8 })), [2.0, 2.0]),
        (embedded(json!({ "lora_alpha": 12 })), [3.0, 3.0]),
        (json!({ "lora_alpha": "2" }), [0.5, 0.5]),
        (json!({ "lora_alpha": "3.0", "use_rslora": "True" }), [1.5, 1.5]),
    ];
    for (metadata, scales) in cases {
        let out = work.merge(&base, &[(with_metadata(&work, metadata, &keys).parent().unwrap(), 1.0)]);
        names.iter().zip(scales).for_each(|(name, scale)| assert_close(&out[name], &plus(&w, scale, &product(&b, &a))));
    }
}

#[test]
fn a_header_that_is_damaged_or_contradicted_is_refused() {
    let (work, w, a, b) = (Workspace::new(), random(&[6, 5]), random(&[4, 5]), random(&[6, 4]));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let keys = [("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b), ("fc.alpha", &scalar(8.0))];
    for agreeable in [embedded(json!({ "r": 4, "lora_alpha": 8 })), json!({ "lora_alpha": "1" })] {
        let out = work.merge(&base, &[(&with_metadata(&work, agreeable, &keys), 1.0)]);
        assert_close(&out["fc.weight"], &plus(&w, 2.0, &product(&b, &a)));
    }
    let cases = [
        (embedded(json!({ "r": 4, "lora_alpha": 16 })), "different scales"),
        (embedded(json!({ "r": 2, "lora_alpha": 4 })), "has rank 4"),
        (embedded(json!({ "lora_alpha": 8, "init_lora_weights": "pissa" })), "rewrote the base"),
        (json!({ "lora_adapter_metadata": "{" }), "not a JSON object"),
        (json!({ "lora_alpha": "eight" }), "eight"),
    ];
    for (metadata, words) in cases {
        assert_refused(&work.request(&base, &[(&with_metadata(&work, metadata, &keys), 1.0)]), &[words]);
    }
}

fn mlx(work: &Workspace, tensors: &Named) -> PathBuf {
    work.write("mlx/adapter_config.json", json!({ "lora_parameters": { "rank": 2, "scale": 20.0 } }).to_string());
    work.save("mlx/adapters.safetensors", tensors)
}

#[test]
fn mlx_factors_are_transposed_and_their_scale_is_not_divided() {
    let (work, w, a, b) = (Workspace::new(), random(&[4, 4]), random(&[4, 2]), random(&[2, 4]));
    let names = ["fc.weight", "model.embed_tokens.weight", "mlp.experts.0.up_proj.weight"];
    let base = work.save("base.safetensors", &names.map(|name| (name, &w)));
    let keys = [
        ("fc.lora_a", &a),
        ("fc.lora_b", &b),
        // The embedding of a tied model is its head too, so they stay tied.
        ("model.embed_tokens.lora_a", &a),
        ("model.embed_tokens.lora_b", &b),
        ("mlp.switch_mlp.up_proj.lora_a", &joined(&[1, 2, 4], &[&b])),
        ("mlp.switch_mlp.up_proj.lora_b", &joined(&[1, 4, 2], &[&a])),
    ];
    let (file, delta) = (mlx(&work, &keys), product(&a, &b));
    for adapter in [&file, &work.path("mlx")] {
        let out = work.merge(&base, &[(adapter, 1.0)]);
        assert_close(&out[names[0]], &plus(&w, 20.0, &transposed(&delta)));
        names[1..].iter().for_each(|name| assert_close(&out[name], &plus(&w, 20.0, &delta)));
    }
    assert_refused(&work.request(&base, &[(&work.save("alone.safetensors", &keys), 1.0)]), &["mlx-lm", "scale"]);
}

#[test]
fn mlx_dora_has_a_length_for_each_output() {
    let (work, w, a, b, lengths) = (Workspace::new(), random(&[4, 4]), random(&[4, 2]), random(&[2, 4]), random(&[4]));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let out = work.merge(&base, &[(&mlx(&work, &[("fc.lora_a", &a), ("fc.lora_b", &b), ("fc.m", &lengths)]), 1.0)]);
    let (v, length) = (at(&plus(&w, 20.0, &transposed(&product(&a, &b)))), at(&lengths));
    let norm = |row| (0..4).map(|column| v(row, column).powi(2)).sum::<f32>().sqrt();
    assert_close(&out["fc.weight"], &matrix(&[4, 4], |row, column| v(row, column) * length(row, 0) / norm(row)));
}

#[test]
fn a_stated_alpha_is_for_the_modules_of_one_adapter_that_have_none() {
    let (work, w, a, b) = (Workspace::new(), random(&[6, 5]), random(&[4, 5]), random(&[6, 4]));
    let base = work.save("base.safetensors", &[("fc.weight", &w), ("own.weight", &w)]);
    let keys = [
        ("base_model.model.fc.lora_A.weight", &a),
        ("base_model.model.fc.lora_B.weight", &b),
        ("base_model.model.own.lora_A.weight", &a),
        ("base_model.model.own.lora_B.weight", &b),
        ("base_model.model.own.alpha", &scalar(2.0)),
    ];
    let peft = work.save("peft.safetensors", &keys);
    let plain = work.save("plain.safetensors", &[("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b)]);
    let mut request = work.request(&base, &[(&peft, 0.5), (&plain, 1.0)]);
    assert_refused(&request, &["peft.safetensors", "\"fc\"", "no alpha"]);

    let (out, summary) = work.run(&base, request.alpha(&peft, 16.0));
    assert_close(&out["fc.weight"], &plus(&w, 0.5 * 4.0 + 1.0, &product(&b, &a)));
    assert_close(&out["own.weight"], &plus(&w, 0.5 * 0.5, &product(&b, &a)));
    assert_eq!(summary.warnings(), [""; 0]);

    for alpha in [0.0, -1.0, f64::NAN, 1e60] {
        assert_refused(request.clone().alpha(&peft, alpha), &["positive"]);
    }
    assert_refused(request.alpha("typo", 1.0), &["typo", "not one of the adapters"]);
}

#[test]
fn a_config_wins_over_a_stated_alpha_and_says_so() {
    let (work, w, a, b) = (Workspace::new(), random(&[6, 5]), random(&[2, 5]), random(&[6, 2]));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let folder = work.peft("adapter", json!({}), &[("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b)]);
    let (out, summary) = work.run(&base, work.request(&base, &[(&folder, 1.0)]).alpha(&folder, 64.0));
    assert_close(&out["fc.weight"], &plus(&w, 2.0, &product(&b, &a)));
    assert!(summary.warnings()[0].contains("the stated alpha is not used"));
}

#[test]
fn peft_keys_that_no_config_covers_are_refused() {
    let (work, w, half) = (Workspace::new(), random(&[4, 4]), random(&[2, 2]));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let lora = [("base_model.model.fc.lora_A.weight", &w), ("base_model.model.fc.lora_B.weight", &w)];
    let for_another = with_metadata(&work, embedded(json!({ "text_encoder.lora_alpha": 2 })), &lora);
    assert_refused(&work.request(&base, &[(&for_another, 1.0)]), &["no alpha"]);

    let lokr = [("base_model.model.fc.lokr_w1", &half), ("base_model.model.fc.lokr_w2", &half)];
    let lokr = work.save("lokr.safetensors", &lokr);
    assert_refused(work.request(&base, &[(&lokr, 1.0)]).alpha(&lokr, 8.0), &["rank", "adapter_config.json"]);
}

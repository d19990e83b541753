//! Merges that must be refused, by name, before anything is written.

use graphrun::{DType, Merge, Tensor};
use serde_json::json;

use crate::support::*;

#[test]
fn keys_that_do_not_fit() {
    let work = Workspace::new();
    let (w, kernel, ids) = (random(&[6, 10]), random(&[6, 5, 1, 2]), Tensor::from_i32(&[1], &[3]).unwrap());
    let base = [
        ("fc.weight", &w),
        ("score.weight", &w),
        ("a.b_c.weight", &w),
        ("a_b.c.weight", &w),
        ("conv.weight", &kernel),
        ("ids.weight", &ids),
    ];
    let base = work.save("base.safetensors", &base);
    let (a, b, turned, one) = (random(&[2, 10]), random(&[6, 2]), random(&[2, 5, 2, 1]), random(&[1]));
    let lora = [("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b)];
    let cases: [(&Named, &[&str]); 22] = [
        (&[("gone.lora_A.weight", &a), ("gone.lora_B.weight", &b)], &["gone.lora_B.weight", "matches no tensor"]),
        (&[("layers.9.norm.weight", &w)], &["layers.9.norm.weight", "matches no tensor"]),
        (&[("score.lora_C.weight", &a)], &["score.lora_C.weight", "matches no tensor"]),
        (&[("score.bias", &one)], &["score.bias", "without a bias"]),
        (&lora[..1], &["fc.lora_A.weight", "unpaired", "lora_B.weight"]),
        (&[("fc.alpha", &one)], &["fc.alpha", "unpaired"]),
        (&[("fc.lokr_w1", &a)], &["fc.lokr_w1", "unpaired"]),
        (&[lora[0], lora[1], ("fc.lokr_w1", &a)], &["fc.lokr_w1", "unpaired"]),
        (&[("fc.lora_C.gain", &a)], &["fc.lora_C.gain", "suffix"]),
        (&[lora[0], lora[1], ("fc.lora_down.weight", &a)], &["fc.lora_down.weight", "same part"]),
        (&[lora[0], ("fc.lora_B.weight", &w)], &["fc.lora_B.weight", "rank"]),
        (
            &[("fc.lora_A.weight", &transposed(&b)), ("fc.lora_B.weight", &transposed(&a))],
            &["fc.lora_A.weight", "[6, 10]"],
        ),
        (&[("conv.lora_A.weight", &turned), ("conv.lora_B.weight", &b)], &["conv.lora_A.weight", "[6, 5, 1, 2]"]),
        (&[lora[0], lora[1], ("fc.dora_scale", &one)], &["fc.dora_scale", "does not fit"]),
        (&[lora[0], lora[1], ("fc.alpha", &b)], &["fc.alpha", "one number"]),
        (&[lora[0], lora[1], ("fc.alpha", &scalar(f32::NAN))], &["fc", "NaN"]),
        (&[lora[0], lora[1], ("fc.lora_B.bias", &random(&[6]))], &["fc.lora_B.bias", "without a bias"]),
        (&[("lycoris_a_b_c.diff", &w)], &["lycoris_a_b_c", "a.b_c.weight", "a_b.c.weight"]),
        (&[("fc.diff", &w), ("unet.fc.diff", &w)], &["both match", "fc.weight"]),
        (&[("fc.weight", &a)], &["fc.weight", "cannot replace"]),
        (&[(&("a.".repeat(600) + "weight"), &w)], &["a.a.a.", "limit of 1024 bytes"]),
        (&[("ids.diff", &one)], &["ids.weight", "I32"]),
    ];
    for (adapter, words) in cases {
        assert_refused(&work.request(&base, &[(&work.save("adapter.safetensors", adapter), 1.0)]), words);
    }
    assert_eq!(work.listing(""), ["adapter.safetensors", "base.safetensors"]);
}

#[test]
fn peft_options_that_the_formulas_do_not_cover() {
    let (work, a, b) = (Workspace::new(), random(&[2, 10]), random(&[6, 2]));
    let base = work.save("base.safetensors", &[("fc.weight", &random(&[6, 10]))]);
    let cases = [
        ("peft_type", json!("IA3")),
        ("layer_replication", json!([[0, 1]])),
        ("trainable_token_indices", json!([1])),
        ("alora_invocation_tokens", json!([1])),
        ("use_qalora", json!(true)),
        ("use_bdlora", json!({ "nblocks": 2 })),
        ("arrow_config", json!({})),
        ("kasa_config", json!({})),
        ("init_lora_weights", json!("pissa_niter_4")),
        ("init_lora_weights", json!("loftq")),
        ("alpha_pattern", json!({ "(?!q)fc": 2 })),
        ("lora_alpha", json!("four")),
        ("r", json!(3)),
    ];
    for (option, value) in cases {
        let adapter =
            work.peft("adapter", json!({ option: value }), &[("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b)]);
        assert_refused(&work.request(&base, &[(&adapter, 1.0)]), &[if option == "r" { "has rank 2" } else { option }]);
    }
}

#[test]
fn two_different_replacements() {
    let work = Workspace::new();
    let [base, one, other] = ["base", "one", "other"]
        .map(|name| work.save(&format!("{name}.safetensors"), &[("fc.weight", &random(&[2, 2]))]));
    assert_refused(&work.request(&base, &[(&one, 1.0), (&other, 1.0)]), &["fc.weight", "differently"]);
}

#[test]
fn outputs_and_options_that_make_no_sense() {
    let (work, w) = (Workspace::new(), random(&[2, 32]));
    let base = work.save("model/model.safetensors", &[("fc.weight", &w)]);
    let (folder, adapter) = (work.path("model"), work.save("adapter.safetensors", &[("fc.diff", &w)]));
    work.write("full/notes.txt", "mine");
    let cases = [
        (&base, "model/model.safetensors", "never changes its base"),
        (&base, "full/../model/model.safetensors", "never changes its base"),
        (&folder, "model", "never changes its base"),
        (&folder, "model/merged", "never changes its base"),
        (&base, "adapter.safetensors", "adapter"),
        (&base, "out.gguf", "format of the base"),
        (&folder, "out.safetensors", "format of the base"),
        (&folder, "full", "not an empty folder"),
        (&base, "full", "not a regular file"),
        (&base, "nowhere/out.safetensors", "does not exist"),
    ];
    for (base, output, words) in cases {
        assert_refused(Merge::new(base, work.path(output)).adapter(&adapter, 1.0), &[words]);
    }
    assert_refused(&work.request(&base, &[]), &["at least one adapter"]);
    assert_refused(&work.request(&base, &[(&adapter, f64::INFINITY)]), &["finite"]);
    assert_refused(&work.request(&base, &[(&work.path("full"), 1.0)]), &["adapter_config.json"]);
    assert_refused(work.request(&base, &[(&adapter, 1.0)]).dtype(DType::Q8_0), &["GGUF", "Q8_0"]);
    assert_refused(work.request(&base, &[(&adapter, 1.0)]).dtype(DType::I32), &["I32"]);
}

/// A download cache keeps each file elsewhere, and links to it from the folder.
#[cfg(unix)]
#[test]
fn outputs_that_an_input_links_to() {
    use std::os::unix::fs::symlink;

    let (work, w) = (Workspace::new(), random(&[2, 2]));
    let base = work.save("model/model.safetensors", &[("fc.weight", &w)]);
    let adapter = work.peft("adapter", json!({}), &[("fc.lora_A.weight", &w), ("fc.lora_B.weight", &w)]);
    let weights = adapter.join("adapter_model.safetensors");
    for (file, blob) in [(&base, "base"), (&weights, "weights"), (&adapter.join("adapter_config.json"), "config")] {
        std::fs::rename(file, work.path(blob)).and_then(|()| symlink(work.path(blob), file)).unwrap();
    }
    for adapter in [&adapter, &weights] {
        for output in [weights.clone(), work.path("weights"), work.path("config")] {
            assert_refused(Merge::new(&base, output).adapter(adapter, 1.0), &["part of an adapter"]);
        }
    }
    for (base, words) in [(&base, "never changes its base"), (&work.path("model"), "not an empty folder")] {
        assert_refused(Merge::new(base, work.path("base")).adapter(&adapter, 1.0), &[words]);
    }
    symlink("absent", work.path("dangling")).unwrap();
    assert_refused(Merge::new(&base, work.path("dangling")).adapter(&adapter, 1.0), &["not a regular file"]);
}

#[test]
fn outputs_that_are_hard_links_of_an_input() {
    let (work, w) = (Workspace::new(), random(&[2, 2]));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let adapter = work.peft("adapter", json!({}), &[("fc.lora_A.weight", &w), ("fc.lora_B.weight", &w)]);
    let cases = [
        (base.clone(), "never changes its base"),
        (adapter.join("adapter_model.safetensors"), "part of an adapter"),
        (adapter.join("adapter_config.json"), "part of an adapter"),
    ];
    for (index, (input, words)) in cases.into_iter().enumerate() {
        let link = work.path(&format!("link-{index}"));
        std::fs::hard_link(input, &link).unwrap();
        assert_refused(Merge::new(&base, link).adapter(&adapter, 1.0), &[words]);
    }
}

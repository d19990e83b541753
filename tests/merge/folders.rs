//! Hugging Face model folders, and tied embeddings.

use std::fs;
use std::path::PathBuf;

use graphrun::{DType, Tensor, TensorFile};
use serde_json::json;

use crate::support::*;

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
const LAYER: &str = "model.layers.0.fc.weight";

/// A tied model in two shards.
fn model(work: &Workspace, embedding: &Tensor, layer: &Tensor) -> PathBuf {
    work.save("model/model-1.safetensors", &[(EMBEDDING, embedding)]);
    work.save("model/model-2.safetensors", &[(LAYER, layer)]);
    let shards = json!({ EMBEDDING: "model-1.safetensors", LAYER: "model-2.safetensors" });
    work.write(
        "model/model.safetensors.index.json",
        json!({ "metadata": { "total_size": 160 }, "weight_map": shards }).to_string(),
    );
    work.write("model/config.json", r#"{"tie_word_embeddings":true,"vocab_size":6,"dtype":"float32"}"#);
    work.path("model")
}

#[test]
fn shards_and_other_files_are_carried_over_but_unmerged_weights_are_not() {
    let (work, embedding, layer) = (Workspace::new(), random(&[6, 4]), random(&[4, 4]));
    let base = model(&work, &embedding, &layer);
    for name in ["tokenizer.json", "pooling/config.json", "pytorch_model.bin", "original/model.pth", ".git/HEAD"] {
        work.write(&format!("model/{name}"), name);
    }
    let adapter = work.save("adapter.safetensors", &[("model.layers.0.fc.diff", &layer)]);
    let (out, summary) = work.run(&base, &work.request(&base, &[(&adapter, 1.0)]));

    assert_close(&out[LAYER], &plus(&layer, 1.0, &layer));
    let unchanged =
        ["config.json", "model-1.safetensors", "model.safetensors.index.json", "pooling/config.json", "tokenizer.json"];
    for name in unchanged {
        assert_eq!(fs::read(work.path("out").join(name)).unwrap(), fs::read(base.join(name)).unwrap(), "{name}");
    }
    assert_eq!(work.listing("out").len(), unchanged.len() + 1);
    assert!(summary.warnings()[0].ends_with("original, pytorch_model.bin"), "{:?}", summary.warnings());
    assert_eq!(work.listing(""), ["adapter.safetensors", "model", "out"]);
}

#[test]
fn an_adapter_on_one_side_unties_the_embedding() {
    for (key, changed, kept) in [("lm_head.diff", HEAD, EMBEDDING), ("model.embed_tokens.diff", EMBEDDING, HEAD)] {
        let (work, embedding, diff) = (Workspace::new(), random(&[6, 4]), random(&[6, 4]));
        let (base, adapter) =
            (model(&work, &embedding, &random(&[4, 4])), work.save("adapter.safetensors", &[(key, &diff)]));
        let out = work.merge(&base, &[(&adapter, 1.0)]);
        assert_close(&out[changed], &plus(&embedding, 1.0, &diff));
        assert_eq!(out[kept], embedding);
        assert_eq!(work.json("out/config.json")["tie_word_embeddings"], false);
        let index = work.json("out/model.safetensors.index.json");
        assert_eq!(
            (&index["weight_map"][HEAD], &index["metadata"]["total_size"]),
            (&json!("model-2.safetensors"), &json!(256))
        );

        let bare = work.request(&base.join("model-1.safetensors"), &[(&adapter, 1.0)]);
        assert_refused(&bare, &[EMBEDDING, "tied"]);
    }
}

#[test]
fn sides_that_end_up_equal_stay_tied() {
    let (work, saved, a, b) = (Workspace::new(), random(&[8, 4]), random(&[2, 8]), random(&[4, 2]));
    let base = model(&work, &random(&[6, 4]), &random(&[4, 4]));
    let adapter = [
        ("model.embed_tokens.base_layer.weight", &saved),
        ("model.embed_tokens.lora_embedding_A", &a),
        ("model.embed_tokens.lora_embedding_B", &b),
        ("lm_head.base_layer.weight", &saved),
        ("lm_head.lora_A.weight", &transposed(&b)),
        ("lm_head.lora_B.weight", &transposed(&a)),
    ];
    let out = work.merge(&base, &[(&work.peft("adapter", json!({ "ensure_weight_tying": true }), &adapter), 1.0)]);
    assert_close(&out[EMBEDDING], &plus(&saved, 2.0, &transposed(&product(&b, &a))));
    assert_eq!(out.get(HEAD), None);
    assert_eq!(
        work.json("out/config.json"),
        json!({ "tie_word_embeddings": true, "vocab_size": 8, "dtype": "float32" })
    );
}

#[test]
fn dtype_applies_to_merged_tensors_or_to_all() {
    for (converts_all, other_dtype, stated) in [(false, DType::F32, "float32"), (true, DType::BF16, "bfloat16")] {
        let (work, embedding, layer) = (Workspace::new(), random(&[6, 4]), random(&[4, 4]));
        let base = model(&work, &embedding, &layer);
        let adapter = work.save("adapter.safetensors", &[("model.layers.0.fc.diff", &layer)]);
        let (out, _) =
            work.run(&base, work.request(&base, &[(&adapter, 1.0)]).dtype(DType::BF16).convert_all(converts_all));
        assert_eq!(out[LAYER], plus(&layer, 1.0, &layer).convert(DType::BF16).unwrap());
        assert_eq!(out[EMBEDDING], embedding.convert(other_dtype).unwrap());
        assert_eq!(work.json("out/config.json")["dtype"], stated);
    }
}

#[test]
fn metadata_and_types_that_graphrun_cannot_read_are_kept() {
    let header = json!({
        "__metadata__": { "format": "pt" },
        "fc.weight": { "dtype": "F32", "shape": [1], "data_offsets": [0, 4] },
        "packed": { "dtype": "F8_E4M3", "shape": [3], "data_offsets": [4, 7] },
    });
    let (work, header) = (Workspace::new(), header.to_string());
    let bytes = [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), &2f32.to_le_bytes(), &[7, 8, 9]].concat();
    let (base, adapter) =
        (work.write("base.safetensors", bytes), work.save("adapter.safetensors", &[("fc.diff", &scalar(1.0))]));
    work.request(&base, &[(&adapter, 1.0)]).plan().unwrap().run(&DEVICE).unwrap();

    let written = fs::read(work.output(&base)).unwrap();
    assert!(written[8..].starts_with(header.as_bytes()) && written.ends_with(&[7, 8, 9]));
    assert_eq!(TensorFile::open(work.output(&base)).unwrap().tensor("fc.weight").unwrap().to_f32(), [3.0]);
}

#[test]
fn numbers_that_only_python_writes_are_kept_in_a_config() {
    let (work, embedding) = (Workspace::new(), random(&[6, 4]));
    let base = model(&work, &embedding, &random(&[4, 4]));
    work.write(
        "model/config.json",
        r#"{"limit": [-Infinity, Infinity], "loss": NaN, "note": "\"NaN\" to Infinity\\"}"#,
    );
    let adapter = work.save("adapter.safetensors", &[("lm_head.diff", &embedding)]);
    work.merge(&base, &[(&adapter, 1.0)]);
    let written = fs::read_to_string(work.path("out/config.json")).unwrap();
    assert_eq!(
        written.split_whitespace().collect::<Vec<_>>().join(" "),
        r#"{ "limit": [ -Infinity, Infinity ], "loss": NaN, "note": "\"NaN\" to Infinity\\", "tie_word_embeddings": false }"#
    );
}

#[cfg(unix)]
#[test]
fn links_to_files_are_read_and_other_links_are_left_out() {
    use std::os::unix::fs::symlink;

    let (work, layer) = (Workspace::new(), random(&[4, 4]));
    let base = model(&work, &random(&[6, 4]), &layer);
    work.write("elsewhere/blob", "tokens");
    let links =
        [("../elsewhere/blob", "tokenizer.json"), ("../elsewhere", "folder"), (".", "loop"), ("absent", "dangling")];
    links.iter().for_each(|(target, name)| symlink(target, base.join(name)).unwrap());
    let adapter = work.save("adapter.safetensors", &[("model.layers.0.fc.diff", &layer)]);
    let (_, summary) = work.run(&base, &work.request(&base, &[(&adapter, 1.0)]));
    assert_eq!(fs::read(work.path("out/tokenizer.json")).unwrap(), b"tokens");
    assert!(summary.warnings()[0].ends_with(": dangling, folder, loop"), "{:?}", summary.warnings());
}

//! Heads under other names than `lm_head`, ties that no config states, and heads for other labels.

use serde_json::json;

use crate::support::*;

const T5: [&str; 4] = ["shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"];

#[test]
fn an_edited_embedding_leaves_the_old_values_under_the_heads_true_name() {
    let families = [
        ("whisper", "model.decoder.embed_tokens", "model.decoder.layer_norm.bias", "proj_out"),
        ("opt", "model.decoder.embed_tokens", "model.decoder.layer_norm.bias", "lm_head"),
        ("mamba", "backbone.embeddings", "backbone.norm_f.weight", "lm_head"),
        ("gpt_neox", "gpt_neox.embed_in", "gpt_neox.final_layer_norm.bias", "embed_out"),
        ("gemma3", "language_model.model.embed_tokens", "language_model.model.norm.weight", "language_model.lm_head"),
        ("distilbert", "distilbert.embeddings.word_embeddings", "vocab_projector.bias", "vocab_projector"),
    ];
    for (model_type, embedding, other, head) in families {
        let (work, w, diff) = (Workspace::new(), random(&[6, 4]), random(&[6, 4]));
        let name = format!("{embedding}.weight");
        let base = work.model(json!({ "model_type": model_type }), &[(&name, &w), (other, &random(&[4]))]);
        let out =
            work.merge(&base, &[(&work.save("adapter.safetensors", &[(&format!("{embedding}.diff"), &diff)]), 1.0)]);
        assert_close(&out[&name], &plus(&w, 1.0, &diff));
        assert_eq!((out.len(), out.get(&format!("{head}.weight"))), (3, Some(&w)), "{model_type}");
        assert_eq!(work.json("out/config.json")["tie_word_embeddings"], false);
    }
}

#[test]
fn a_trained_lm_head_replaces_the_one_that_will_be_loaded() {
    let models = [
        ("gpt_neox.embed_in.weight", "embed_out.weight"),
        ("language_model.model.embed_tokens.weight", "language_model.lm_head.weight"),
    ];
    for ((embedding, head), is_tied) in models.into_iter().flat_map(|model| [(model, false), (model, true)]) {
        let (work, w, saved) = (Workspace::new(), random(&[6, 4]), random(&[6, 4]));
        let tensors = [(embedding, &w), (head, &random(&[6, 4]))];
        let base = work.model(json!({ "tie_word_embeddings": is_tied }), &tensors[..if is_tied { 1 } else { 2 }]);
        let adapter = work.peft("adapter", json!({ "modules_to_save": ["lm_head"] }), &[("lm_head.weight", &saved)]);
        let out = work.merge(&base, &[(&adapter, 1.0)]);
        assert_eq!((out.len(), &out[embedding], &out[head]), (2, &w, &saved));
    }
}

#[test]
fn a_stored_copy_of_the_embedding_is_a_tie() {
    let (work, w) = (Workspace::new(), random(&[6, 4]));
    let base = work.model(json!({}), &[("model.embed_tokens.weight", &w), ("lm_head.weight", &w)]);
    work.merge(&base, &[(&work.save("adapter.safetensors", &[("lm_head.diff", &w)]), 1.0)]);
    assert_eq!(work.json("out/config.json")["tie_word_embeddings"], false);
}

#[test]
fn bert_unties_the_bias_of_its_head_too_and_only_if_it_has_one() {
    let (w, bias, diff) = (random(&[6, 4]), random(&[6]), random(&[6, 4]));
    let tensors = [("bert.embeddings.word_embeddings.weight", &w), ("cls.predictions.bias", &bias)];
    let merge = |base: &Named, adapter: &Named| {
        let work = Workspace::new();
        let base = work.model(json!({ "model_type": "bert" }), base);
        work.merge(&base, &[(&work.save("adapter.safetensors", adapter), 1.0)])
    };
    let out = merge(&tensors, &[("bert.embeddings.word_embeddings.diff", &diff)]);
    assert_eq!((&out["cls.predictions.decoder.weight"], &out["cls.predictions.decoder.bias"]), (&w, &bias));

    let out = merge(&tensors, &[("cls.predictions.decoder.diff_b", &bias)]);
    assert_eq!((out.len(), &out["cls.predictions.bias"]), (2, &plus(&bias, 1.0, &bias)));
    assert_eq!(merge(&tensors[..1], &[("bert.embeddings.word_embeddings.diff", &diff)]).len(), 1);
}

#[test]
fn an_untied_t5_head_takes_on_the_scale_that_the_tie_implied() {
    let configs =
        [(json!({ "model_type": "t5" }), 0.25), (json!({ "model_type": "t5", "scale_decoder_outputs": true }), 1.0)];
    for (config, gain) in configs {
        let (work, w, diff) = (Workspace::new(), random(&[6, 16]), random(&[6, 16]));
        let base = work.model(config, &[(T5[0], &w), ("decoder.final_layer_norm.weight", &random(&[16]))]);
        let out =
            work.merge(&base, &[(&work.save("adapter.safetensors", &[("decoder.embed_tokens.diff", &diff)]), 1.0)]);
        assert_eq!((&out[T5[0]], out.get(T5[1]), &out[T5[2]]), (&w, None, &plus(&w, 1.0, &diff)));
        assert_close(&out[T5[3]], &plus(&w, gain - 1.0, &w));
    }
}

#[test]
fn an_untied_bart_needs_every_embedding_whichever_one_was_stored() {
    let names = ["model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"];
    for stored in [names[0], names[2]] {
        let (work, w, diff) = (Workspace::new(), random(&[6, 4]), random(&[6, 4]));
        let base =
            work.model(json!({ "model_type": "bart" }), &[(stored, &w), ("model.encoder.norm.bias", &random(&[4]))]);
        let out = work.merge(&base, &[(&work.save("adapter.safetensors", &[("model.shared.diff", &diff)]), 1.0)]);
        names.iter().for_each(|name| assert_close(&out[name], &plus(&w, 1.0, &diff)));
        assert_eq!(out["lm_head.weight"], w);
    }
}

#[test]
fn a_head_of_unknown_name_is_not_guessed_at() {
    let (work, w, positions) = (Workspace::new(), random(&[6, 4]), random(&[9, 4]));
    let config = json!({ "model_type": "novel", "architectures": ["NovelForCausalLM"], "vocab_size": 6 });
    let base = work.model(config, &[("net.tokens.weight", &w), ("net.positions.weight", &positions)]);
    for (key, words) in [("net.tokens.diff", "tied to a head"), ("lm_head.weight", "is a head")] {
        assert_refused(&work.request(&base, &[(&work.save("adapter.safetensors", &[(key, &w)]), 1.0)]), &[words]);
    }
    let out = work.merge(&base, &[(&work.save("adapter.safetensors", &[("net.positions.diff", &positions)]), 1.0)]);
    assert_close(&out["net.positions.weight"], &plus(&positions, 1.0, &positions));
}

#[test]
fn a_classifier_for_other_labels_is_taken_whole_and_counted_in_the_config() {
    let (work, saved, bias) = (Workspace::new(), random(&[1, 4]), random(&[1]));
    let config = json!({ "id2label": { "0": "cat", "1": "dog", "2": "eel" } });
    let base = work.model(config, &[("classifier.weight", &random(&[3, 4])), ("classifier.bias", &random(&[3]))]);
    let adapter = work.peft("adapter", json!({}), &[("classifier.weight", &saved), ("classifier.bias", &bias)]);
    let (out, summary) = work.run(&base, &work.request(&base, &[(&adapter, 0.5)]));
    assert_eq!((&out["classifier.weight"], &out["classifier.bias"]), (&saved, &bias));
    assert_eq!(work.json("out/config.json"), json!({ "id2label": { "0": "LABEL_0" }, "label2id": { "LABEL_0": 0 } }));
    assert!(summary.warnings()[0].contains("id2label"));
}

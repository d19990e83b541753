//! GGUF bases: names, row order, metadata and requantising.

use std::fs;

use graphrun::{DType, Tensor};
use serde_json::json;

use crate::support::*;
use crate::writers::*;

fn quantised(shape: &[usize], dtype: DType) -> Tensor {
    random(shape).convert(dtype).unwrap()
}

/// The rows of `tensor` in llama.cpp's order.
fn interleaved(tensor: &Tensor, heads: usize) -> Tensor {
    let (value, d) = (at(tensor), tensor.shape()[0] / heads);
    let order: Vec<_> =
        (0..heads).flat_map(|h| (0..d / 2).flat_map(move |j| [0, 1].map(|p| h * d + p * d / 2 + j))).collect();
    matrix(tensor.shape(), |row, column| value(order[row], column))
}

#[test]
fn llama_and_granite_interleave_the_rows_of_q_and_k() {
    let (w, bias, a, b) = (quantised(&[24, 32], DType::Q8_0), random(&[24]), random(&[2, 32]), random(&[24, 2]));
    let (saved_bias, delta) = (random(&[24]), product(&b, &a));
    let base = [
        ("blk.0.attn_q.weight", &w),
        ("blk.0.attn_q.bias", &bias),
        ("blk.0.attn_k.weight", &w),
        ("blk.0.attn_v.weight", &w),
        ("blk.0.ffn_up.weight", &w),
    ];
    let adapter = [
        ("model.layers.0.self_attn.q_proj.lora_A.weight", &a),
        ("model.layers.0.self_attn.q_proj.lora_B.weight", &b),
        ("model.layers.0.self_attn.q_proj.base_layer.bias", &saved_bias),
        ("model.layers.0.self_attn.k_proj.diff", &delta),
        ("model.layers.0.self_attn.v_proj.diff", &delta),
    ];
    for architecture in ["llama", "granite", "qwen2", "qwen3moe"] {
        let work = Workspace::new();
        let base = gguf(&work, architecture, &base);
        let out = work.merge(&base, &[(&work.save("adapter.safetensors", &adapter), 1.0)]);
        let stored = |tensor: &Tensor, heads| {
            if architecture.starts_with("qwen") { tensor.clone() } else { interleaved(tensor, heads) }
        };
        assert_close(&out["blk.0.attn_q.weight"], &plus(&w, 1.0, &stored(&delta, 4)));
        assert_close(&out["blk.0.attn_k.weight"], &plus(&w, 1.0, &stored(&delta, 2)));
        assert_close(&out["blk.0.attn_v.weight"], &plus(&w, 1.0, &delta));
        assert_eq!((&out["blk.0.attn_q.bias"], &out["blk.0.ffn_up.weight"]), (&stored(&saved_bias, 4), &w));

        let [old, new] = [&base, &work.output(&base)].map(|path| fs::read(path).unwrap());
        assert_eq!((old.len(), &old[..448]), (new.len(), &new[..448]), "the header has changed");
    }
}

#[test]
fn dora_magnitudes_follow_their_rows() {
    let (work, w, a, b, lengths) =
        (Workspace::new(), random(&[24, 32]), random(&[2, 32]), random(&[24, 2]), random(&[24]));
    let keys = ["weight", "lora_A.weight", "lora_B.weight", "lora_magnitude_vector"]
        .map(|end| format!("model.layers.0.self_attn.q_proj.{end}"));
    let adapter = work.save("adapter.safetensors", &[(&keys[1], &a), (&keys[2], &b), (&keys[3], &lengths)]);
    let plain = work.merge(&work.save("base.safetensors", &[(&keys[0], &w)]), &[(&adapter, 1.0)]);
    let out = work.merge(&gguf(&work, "llama", &[("blk.0.attn_q.weight", &interleaved(&w, 4))]), &[(&adapter, 1.0)]);
    assert_close(&out["blk.0.attn_q.weight"], &interleaved(&plain[&keys[0]], 4));
}

#[test]
fn gemma_norms_gain_one_and_padding_rows_are_dropped() {
    let (work, norm, embedding, saved, diff) =
        (Workspace::new(), random(&[32]), random(&[6, 32]), random(&[32]), random(&[8, 32]));
    let tensors = [("token_embd.weight", &embedding), ("blk.0.ffn_norm.weight", &norm)];
    let adapter = [("model.layers.0.pre_feedforward_layernorm.weight", &saved), ("model.embed_tokens.diff", &diff)];
    let out = work.merge(&gguf(&work, "gemma3", &tensors), &[(&work.save("adapter.safetensors", &adapter), 1.0)]);
    assert_close(&out["blk.0.ffn_norm.weight"], &plus(&saved, 1.0, &matrix(&[32], |_, _| 1.0)));
    assert_close(&out["token_embd.weight"], &plus(&embedding, 1.0, &diff));
    assert_eq!(out["output.weight"], embedding);
}

#[test]
fn a_tied_head_is_written_where_llama_cpp_would_read_it() {
    let (work, embedding, diff) = (Workspace::new(), quantised(&[6, 256], DType::Q6_K), random(&[6, 256]));
    let adapter = work.save("adapter.safetensors", &[("lm_head.diff", &diff)]);
    let out = work.merge(&gguf(&work, "llama", &[("token_embd.weight", &embedding)]), &[(&adapter, 1.0)]);
    assert_close(&out["output.weight"], &plus(&embedding, 1.0, &diff));
    assert_eq!((out["output.weight"].dtype(), &out["token_embd.weight"]), (DType::Q6_K, &embedding));

    for (architecture, words) in [("gemma2", "tied"), ("mamba", "architecture")] {
        let base = gguf(&work, architecture, &[("token_embd.weight", &embedding)]);
        assert_refused(&work.request(&base, &[(&adapter, 1.0)]), &[architecture, words]);
    }
}

#[test]
fn an_erased_adapter_is_reported_and_a_finer_dtype_keeps_it() {
    let (work, w) = (Workspace::new(), quantised(&[64, 256], DType::Q4_0));
    let base = gguf(&work, "llama", &[("blk.0.ffn_up.weight", &w)]);
    let adapter = work.save("adapter.safetensors", &[("model.layers.0.mlp.up_proj.diff", &random(&[64, 256]))]);
    let mut request = work.request(&base, &[(&adapter, 0.02)]);
    let (_, summary) = work.run(&base, request.keep_dtype(true));
    assert!(summary.kept_share().unwrap() < 0.2 && summary.warnings()[0].contains("blk.0.ffn_up.weight"), "{summary}");

    let (_, summary) = work.run(&base, request.dtype(DType::Q8_0));
    assert!((summary.kept_share().unwrap() - 1.0).abs() < 0.05 && summary.warnings().is_empty(), "{summary}");
    let written = fs::read(work.output(&base)).unwrap();
    for pair in [number_pair("general.file_type", 7), number_pair("general.quantization_version", 2)] {
        assert!(written.windows(pair.len()).any(|bytes| bytes == pair));
    }
}

#[test]
fn a_type_without_an_encoder_needs_dtype_which_falls_back_on_short_rows() {
    let (work, diff, short, norm) = (Workspace::new(), random(&[2, 256]), random(&[2, 96]), random(&[256]));
    let zeros = Tensor::new(DType::Q2_K, &[2, 256], vec![0; 2 * 84]).unwrap();
    let base = gguf(
        &work,
        "llama",
        &[("blk.0.ffn_up.weight", &zeros), ("blk.0.ffn_down.weight", &short), ("output_norm.weight", &norm)],
    );
    let adapter = work.save("adapter.safetensors", &[("model.layers.0.mlp.up_proj.diff", &diff)]);
    let mut request = work.request(&base, &[(&adapter, 1.0)]);
    assert_refused(&request, &["blk.0.ffn_up.weight", "Q2_K", "dtype"]);

    let (out, _) = work.run(&base, request.dtype(DType::Q4_K).convert_all(true));
    assert_eq!(
        out.iter().map(|(_, tensor)| tensor.dtype()).collect::<Vec<_>>(),
        [DType::Q4_K, DType::Q5_0, DType::F32]
    );
    assert_close(&out["blk.0.ffn_up.weight"], &diff);
    assert_close(&out["blk.0.ffn_down.weight"], &short);
}

#[test]
fn the_advice_about_an_erased_adapter_names_a_finer_type_than_the_one_in_use() {
    for (dtype, advised) in [(DType::Q4_0, "such as Q8_0,"), (DType::Q8_0, "such as F16,")] {
        let work = Workspace::new();
        let base = gguf(&work, "llama", &[("blk.0.ffn_up.weight", &quantised(&[8, 256], dtype))]);
        let adapter = work.save("adapter.safetensors", &[("model.layers.0.mlp.up_proj.diff", &random(&[8, 256]))]);
        let (_, summary) = work.run(&base, work.request(&base, &[(&adapter, 0.001)]).keep_dtype(true));
        assert!(summary.warnings()[0].contains(advised), "{:?}", summary.warnings());
    }
}

#[test]
fn key_heads_may_be_listed_for_each_layer() {
    let (work, w, diff) = (Workspace::new(), random(&[16, 4]), random(&[16, 4]));
    let pairs = [
        text_pair("general.architecture", "granite"),
        number_pair("granite.attention.head_count", 4),
        list_pair("granite.attention.head_count_kv", &[1, 2]),
    ];
    let base = work.write("base.gguf", gguf_bytes(&pairs, &[("blk.1.attn_k.weight", &w)]));
    let adapter = work.save("adapter.safetensors", &[("model.layers.1.self_attn.k_proj.diff", &diff)]);
    assert_close(&work.merge(&base, &[(&adapter, 1.0)])["blk.1.attn_k.weight"], &plus(&w, 1.0, &interleaved(&diff, 2)));
}

#[test]
fn qwen35_tiles_its_value_heads() {
    // Two key heads with three value heads each, which are two values long.
    let heads = [0, 3, 1, 4, 2, 5];
    let values = || heads.into_iter().flat_map(|head| [2 * head, 2 * head + 1]);
    let [qkv, gate, beta, out, norm] = [&[20, 4][..], &[12, 4], &[6, 4], &[4, 12], &[2]].map(random);
    let stored = [
        ("attn_qkv", "linear_attn.in_proj_qkv.diff", &qkv, rows(&qkv, (0..8).chain(values().map(|row| 8 + row)))),
        ("attn_gate", "linear_attn.in_proj_z.diff", &gate, rows(&gate, values())),
        ("ssm_alpha", "linear_attn.in_proj_a.diff", &beta, rows(&beta, heads)),
        ("ssm_beta", "linear_attn.in_proj_b.weight", &beta, rows(&beta, heads)),
        ("ssm_out", "linear_attn.out_proj.diff", &out, transposed(&rows(&transposed(&out), values()))),
        ("ssm_norm", "linear_attn.norm.weight", &norm, norm.clone()),
        ("post_attention_norm", "post_attention_layernorm.weight", &norm, plus(&norm, 1.0, &matrix(&[2], |_, _| 1.0))),
        ("attn_q", "self_attn.q_proj.diff", &gate, gate.clone()),
    ];
    let pairs = [
        text_pair("general.architecture", "qwen35"),
        number_pair("qwen35.ssm.group_count", 2),
        number_pair("qwen35.ssm.time_step_rank", 6),
        number_pair("qwen35.ssm.inner_size", 12),
    ];
    for (module, key, trained, expected) in stored {
        let (work, name, zeros) =
            (Workspace::new(), format!("blk.0.{module}.weight"), matrix(trained.shape(), |_, _| 0.0));
        let base = work.write("base.gguf", gguf_bytes(&pairs, &[(&name, &zeros)]));
        let adapter = work.save("adapter.safetensors", &[(&format!("model.language_model.layers.0.{key}"), trained)]);
        assert_eq!(work.merge(&base, &[(&adapter, 1.0)])[&name], expected, "{name}");
    }
}

#[test]
fn an_unknown_architecture_needs_the_users_word() {
    for (stored, key) in
        [("net.fc.weight", "net.fc.diff"), ("blk.0.attn_q.weight", "model.layers.0.self_attn.q_proj.diff")]
    {
        let (work, w, diff) = (Workspace::new(), random(&[8, 4]), random(&[8, 4]));
        let (base, adapter) =
            (gguf(&work, "novel", &[(stored, &w)]), work.save("adapter.safetensors", &[(key, &diff)]));
        let mut request = work.request(&base, &[(&adapter, 1.0)]);
        assert_refused(&request, &["\"novel\"", "vouch"]);
        assert_close(&work.run(&base, request.trust_layout(true)).0[stored], &plus(&w, 1.0, &diff));
    }
}

#[test]
fn ace_step_adapters_are_for_the_decoder() {
    let (work, w, a, b) = (Workspace::new(), quantised(&[4, 32], DType::Q8_0), random(&[2, 32]), random(&[4, 2]));
    let [decoder, encoder] = ["decoder.layers.0.self_attn.q_proj.weight", "encoder.layers.0.self_attn.q_proj.weight"];
    let base = gguf(&work, "acestep-dit", &[(decoder, &w), (encoder, &w)]);
    let peft = [("layers.0.self_attn.q_proj.lora_A.weight", &a), ("layers.0.self_attn.q_proj.lora_B.weight", &b)];
    let lycoris = [("lycoris_layers_0_self_attn_q_proj.diff", &product(&b, &a))];
    for adapter in [work.peft("peft", json!({ "lora_alpha": 2 }), &peft), work.save("lycoris.safetensors", &lycoris)] {
        let out = work.merge(&base, &[(&adapter, 1.0)]);
        assert_close(&out[decoder], &plus(&w, 1.0, &product(&b, &a)));
        assert_eq!(out[encoder], w);
    }
}

#[test]
fn a_diffusion_model_keeps_the_blocks_of_rows_that_no_adapter_changes() {
    let (name, w, diff) = ("double_blocks.0.img_attn.qkv.weight", quantised(&[6, 32], DType::Q4_0), random(&[2, 32]));
    for pairs in [vec![text_pair("general.architecture", "flux")], Vec::new()] {
        let work = Workspace::new();
        let base = work.write("base.gguf", gguf_bytes(&pairs, &[(name, &w)]));
        let adapter = work.save("adapter.safetensors", &[("transformer.transformer_blocks.0.attn.to_k.diff", &diff)]);
        let out = &work.merge(&base, &[(&adapter, 1.0)])[name];
        assert_close(&rows(out, 2..4).convert(DType::Q4_0).unwrap(), &plus(&rows(&w, 2..4), 1.0, &diff));
        assert_eq!((&out.bytes()[..36], &out.bytes()[72..]), (&w.bytes()[..36], &w.bytes()[72..]));
    }
}

#[test]
fn a_tensor_that_comfyui_reshaped_is_merged_in_its_own_shape() {
    // The second takes two pieces, which must meet between blocks.
    for shape in [[64, 4, 3, 3], [1280, 365, 3, 3]] {
        let (work, elements) = (Workspace::new(), shape.iter().product::<usize>());
        let (w, a, b) =
            (quantised(&[elements / 256, 256], DType::Q8_0), random(&[2, shape[1], 3, 3]), random(&[shape[0], 2]));
        let adapter = work.save("adapter.safetensors", &[("conv.lora_down.weight", &a), ("conv.lora_up.weight", &b)]);
        let base = |shape: [usize; 4]| {
            let pairs =
                [text_pair("general.architecture", "sd1"), list_pair("comfy.gguf.orig_shape.conv.weight", &shape)];
            work.write("base.gguf", gguf_bytes(&pairs, &[("conv.weight", &w)]))
        };
        let out = work.merge(&base(shape), &[(&adapter, 1.0)]);
        assert_close(&out["conv.weight"], &plus(&w, 1.0, &joined(w.shape(), &[&product(&b, &a)])));
        assert_refused(&work.request(&base([1, 2, 3, 4]), &[(&adapter, 1.0)]), &["orig_shape", "does not fit"]);
    }
}

#[test]
fn a_gguf_adapter_is_already_in_the_bases_order() {
    let (work, w, embedding, experts) = (Workspace::new(), random(&[8, 32]), random(&[6, 32]), random(&[2, 4, 32]));
    let names = ["blk.0.attn_q.weight", "token_embd.weight", "blk.0.ffn_up_exps.weight", "output.weight"];
    let base =
        gguf(&work, "llama", &[(names[0], &w), (names[1], &embedding), (names[2], &experts), (names[3], &embedding)]);
    let (a, b, tokens, widths) = (quantised(&[2, 32], DType::Q8_0), random(&[8, 2]), random(&[6, 2]), random(&[32, 2]));
    let second_a = random(&[2, 32]);
    let factors = [
        ("blk.0.attn_q.weight.lora_a", &a),
        ("blk.0.attn_q.weight.lora_b", &b),
        ("token_embd.weight.lora_a", &tokens),
        ("token_embd.weight.lora_b", &widths),
        ("blk.0.ffn_up_exps.weight.lora_a", &joined(&[2, 2, 32], &[&a, &second_a])),
        ("blk.0.ffn_up_exps.weight.lora_b", &joined(&[2, 4, 2], &[&b])),
    ];
    let adapter = |architecture, alpha| {
        let pairs = [
            text_pair("general.architecture", architecture),
            text_pair("adapter.type", "lora"),
            float_pair("adapter.lora.alpha", alpha),
        ];
        work.write("adapter.gguf", gguf_bytes(&pairs, &factors))
    };
    for (alpha, scale) in [(6.0, 3.0), (0.0, 1.0)] {
        let out = work.merge(&base, &[(&adapter("llama", alpha), 1.0)]);
        assert_close(&out[names[0]], &plus(&w, scale, &product(&b, &a)));
        assert_close(&out[names[1]], &plus(&embedding, scale, &product(&tokens, &transposed(&widths))));
        let delta = joined(&[2, 4, 32], &[&product(&rows(&b, 0..4), &a), &product(&rows(&b, 4..8), &second_a)]);
        assert_close(&out[names[2]], &plus(&experts, scale, &delta));
    }
    assert_refused(&work.request(&base, &[(&adapter("qwen2", 1.0), 1.0)]), &["qwen2", "llama"]);
    let other = work.save("base.safetensors", &[(names[0], &w)]);
    assert_refused(&work.request(&other, &[(&adapter("llama", 1.0), 1.0)]), &["only a GGUF base"]);
}

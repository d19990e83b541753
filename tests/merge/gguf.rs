//! GGUF bases: names, row order, metadata and requantising.

use std::fs;
use std::path::PathBuf;

use graphrun::{DType, Tensor};

use crate::support::*;

const ALIGNMENT: usize = 64;

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat()
}

fn number_pair(key: &str, value: u32) -> Vec<u8> {
    [&string(key)[..], &4u32.to_le_bytes(), &value.to_le_bytes()].concat()
}

/// A GGUF file with four query heads and two key heads.
fn gguf(work: &Workspace, architecture: &str, tensors: &Named) -> PathBuf {
    let pairs = [
        [string("general.architecture"), 8u32.to_le_bytes().to_vec(), string(architecture)].concat(),
        number_pair("general.alignment", ALIGNMENT as u32),
        number_pair("general.file_type", 2),
        number_pair(&format!("{architecture}.attention.head_count"), 4),
        number_pair(&format!("{architecture}.attention.head_count_kv"), 2),
    ];
    let word = |value: usize| (value as u64).to_le_bytes();
    let mut header = [&b"GGUF\x03\0\0\0"[..], &word(tensors.len()), &word(pairs.len()), &pairs.concat()].concat();
    let mut data = Vec::new();
    for (name, tensor) in tensors {
        let ids = [(DType::F32, 0u32), (DType::Q4_0, 2), (DType::Q8_0, 8), (DType::Q2_K, 10), (DType::Q6_K, 14)];
        header.extend([&string(name)[..], &(tensor.shape().len() as u32).to_le_bytes()].concat());
        header.extend(tensor.shape().iter().rev().flat_map(|&size| word(size)));
        header.extend(ids.iter().find(|id| id.0 == tensor.dtype()).unwrap().1.to_le_bytes());
        header.extend(word(data.len()));
        data.extend(tensor.bytes());
        data.resize(data.len().next_multiple_of(ALIGNMENT), 0);
    }
    header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
    work.write("base.gguf", [header, data].concat())
}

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
fn only_llama_interleaves_the_rows_of_q_and_k() {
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
    for architecture in ["llama", "qwen2"] {
        let work = Workspace::new();
        let base = gguf(&work, architecture, &base);
        let out = work.merge(&base, &[(&work.save("adapter.safetensors", &adapter), 1.0)]);
        let stored =
            |tensor: &Tensor, heads| if architecture == "llama" { interleaved(tensor, heads) } else { tensor.clone() };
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

    for (architecture, words) in [("gemma2", "tied"), ("granite", "architecture")] {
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
    let (_, summary) = work.run(&base, &request);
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
    assert_refused(&request, &["blk.0.ffn_up.weight", "Q2_K", "--dtype"]);

    let (out, _) = work.run(&base, request.dtype(DType::Q4_K).convert_all(true));
    assert_eq!(
        out.iter().map(|(_, tensor)| tensor.dtype()).collect::<Vec<_>>(),
        [DType::Q4_K, DType::Q5_0, DType::F32]
    );
    assert_close(&out["blk.0.ffn_up.weight"], &diff);
    assert_close(&out["blk.0.ffn_down.weight"], &short);
}

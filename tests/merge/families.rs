//! Adapters whose names, or whose division into tensors, are not the base's.

use graphrun::{DType, Tensor};
use serde_json::json;

use crate::support::*;

/// Merges a difference into each stored name through the module beside it, all at once so that none can take another's.
#[track_caller]
fn assert_matches(pairs: &[(&str, &str)]) {
    let tensors: Vec<_> =
        pairs.iter().map(|(name, module)| (*name, format!("{module}.diff"), random(&[2, 3]))).collect();
    let zeros = matrix(&[2, 3], |_, _| 0.0);
    let base: Vec<_> = tensors.iter().map(|(name, ..)| (*name, &zeros)).collect();
    let adapter: Vec<_> = tensors.iter().map(|(_, key, diff)| (key.as_str(), diff)).collect();
    let out = merge_files(&base, &adapter, 1.0);
    tensors.iter().for_each(|(name, key, diff)| assert_eq!(&out[name], diff, "{key}"));
}

/// Each module of a UNet with attention in the given down blocks, as the original calls it and as Diffusers does.
fn unet(has_attention: &[bool]) -> Vec<(String, String)> {
    let outer = [
        ("input_blocks.0.0", "conv_in"),
        ("time_embed.0", "time_embedding.linear_1"),
        ("time_embed.2", "time_embedding.linear_2"),
        ("label_emb.0.2", "add_embedding.linear_2"),
        ("middle_block.0.in_layers.0", "mid_block.resnets.0.norm1"),
        ("middle_block.0.out_layers.0", "mid_block.resnets.0.norm2"),
        ("middle_block.1.transformer_blocks.0.norm1", "mid_block.attentions.0.transformer_blocks.0.norm1"),
        ("middle_block.2.emb_layers.1", "mid_block.resnets.1.time_emb_proj"),
        ("middle_block.2.skip_connection", "mid_block.resnets.1.conv_shortcut"),
        ("out.0", "conv_norm_out"),
        ("out.2", "conv_out"),
    ];
    let mut modules = outer.map(|(original, diffusers)| (original.to_owned(), diffusers.to_owned())).to_vec();
    let last = has_attention.len() - 1;
    for i in 0..=last {
        for j in 0..3 {
            let (down, up) = (3 * i + j + 1, 3 * i + j);
            if j < 2 {
                modules
                    .push((format!("input_blocks.{down}.0.in_layers.2"), format!("down_blocks.{i}.resnets.{j}.conv1")));
            }
            if j < 2 && has_attention[i] {
                modules.push((
                    format!("input_blocks.{down}.1.proj_in"),
                    format!("down_blocks.{i}.attentions.{j}.proj_in"),
                ));
            }
            modules.push((format!("output_blocks.{up}.0.out_layers.3"), format!("up_blocks.{i}.resnets.{j}.conv2")));
            if has_attention[last - i] {
                modules
                    .push((format!("output_blocks.{up}.1.proj_out"), format!("up_blocks.{i}.attentions.{j}.proj_out")));
            }
        }
        if i < last {
            let place = 1 + usize::from(has_attention[last - i]);
            modules.push((format!("input_blocks.{}.0.op", 3 * i + 3), format!("down_blocks.{i}.downsamplers.0.conv")));
            modules.push((
                format!("output_blocks.{}.{place}.conv", 3 * i + 2),
                format!("up_blocks.{i}.upsamplers.0.conv"),
            ));
        }
    }
    modules
}

#[test]
fn stable_diffusion_in_either_direction() {
    let kohya = |module: &str| format!("lora_unet_{}", module.replace('.', "_"));
    for modules in [unet(&[true, true, true, false]), unet(&[false, true, true])] {
        let single_file =
            modules.iter().map(|(original, other)| (format!("model.diffusion_model.{original}.weight"), kohya(other)));
        let diffusers = modules.iter().map(|(original, own)| (format!("{own}.weight"), kohya(original)));
        for pairs in [Vec::from_iter(single_file), Vec::from_iter(diffusers)] {
            assert_matches(&pairs.iter().map(|(name, module)| (name.as_str(), module.as_str())).collect::<Vec<_>>());
        }
    }
}

#[test]
fn a_unet_with_blocks_of_another_depth_is_not_guessed_at() {
    let (work, w) = (Workspace::new(), random(&[2, 3]));
    let base =
        work.save("base.safetensors", &[("input_blocks.2.0.op.weight", &w), ("input_blocks.5.1.proj_in.weight", &w)]);
    let adapter = work.save("adapter.safetensors", &[("unet.down_blocks.1.attentions.1.proj_in.diff", &w)]);
    assert_refused(&work.request(&base, &[(&adapter, 1.0)]), &["matches no tensor"]);
}

#[test]
fn layers_that_are_only_renamed() {
    let models: [&[_]; 8] = [
        &[
            ("double_blocks.3.txt_attn.proj.weight", "transformer.transformer_blocks.3.attn.to_add_out"),
            ("double_blocks.3.img_mlp.2.weight", "transformer.transformer_blocks.3.ff.net.2"),
            ("double_blocks.3.txt_mod.lin.weight", "transformer.transformer_blocks.3.norm1_context.linear"),
            ("single_blocks.3.linear2.weight", "lycoris_single_transformer_blocks_3_proj_out"),
            ("single_blocks.3.norm.key_norm.scale", "transformer.single_transformer_blocks.3.attn.norm_k"),
            ("guidance_in.in_layer.weight", "transformer.time_text_embed.guidance_embedder.linear_1"),
            ("final_layer.linear.weight", "transformer.proj_out"),
        ],
        &[
            (
                "conditioner.embedders.0.transformer.text_model.encoder.layers.0.mlp.fc1.weight",
                "text_encoder.encoder.layers.0.mlp.fc1",
            ),
            (
                "conditioner.embedders.1.model.transformer.resblocks.0.mlp.c_fc.weight",
                "lora_te2_text_model_encoder_layers_0_mlp_fc1",
            ),
        ],
        &[
            ("vit.encoder.layer.0.attention.attention.query.weight", "vit.layers.0.attention.q_proj"),
            ("vit.encoder.layer.0.attention.output.dense.weight", "vit.layers.0.attention.o_proj"),
            ("vit.encoder.layer.0.output.dense.weight", "layers.0.mlp.fc2"),
        ],
        &[
            ("language_model.model.layers.0.mlp.up_proj.weight", "model.layers.0.mlp.up_proj"),
            ("language_model.model.layers.1.mlp.up_proj.weight", "model.language_model.layers.1.mlp.up_proj"),
            (
                "vision_tower.vision_model.encoder.layers.0.mlp.fc1.weight",
                "model.vision_tower.encoder.layers.0.mlp.fc1",
            ),
        ],
        &[
            ("model.language_model.layers.0.mlp.up_proj.weight", "model.layers.0.mlp.up_proj"),
            (
                "model.vision_tower.encoder.layers.0.mlp.fc1.weight",
                "vision_tower.vision_model.encoder.layers.0.mlp.fc1",
            ),
        ],
        &[("bert.embeddings.LayerNorm.gamma", "bert.embeddings.LayerNorm")],
        &[
            ("decoder.condition_embedder.weight", "lycoris_condition_embedder"),
            ("decoder.layers.0.mlp.up_proj.weight", "diffusion_model.layers.0.mlp.up_proj"),
        ],
        &[
            ("layers.0.fc.weight", "_orig_mod.base_model.model.layers.0._orig_mod.fc"),
            ("_orig_mod.layers.1.fc.weight", "layers.1.fc"),
            ("layers.2.fc.weight", "lycoris__orig_mod_layers_2_fc"),
        ],
    ];
    models.into_iter().for_each(assert_matches);
}

#[test]
fn a_wrapper_is_not_dropped_where_it_tells_two_parts_apart() {
    let (work, w) = (Workspace::new(), random(&[2, 3]));
    let cases = [
        (["decoder.layers.0.fc.weight", "encoder.layers.0.fc.weight"], "layers.0.fc.diff", "matches no tensor"),
        (["text_model.fc.weight", "vision_model.fc.weight"], "fc.diff", "ambiguous"),
        (["text_model.fc.weight", "text_model.other.weight"], "vision_model.fc.diff", "matches no tensor"),
    ];
    for (names, key, words) in cases {
        let base = work.save("base.safetensors", &names.map(|name| (name, &w)));
        assert_refused(&work.request(&base, &[(&work.save("adapter.safetensors", &[(key, &w)]), 1.0)]), &[words]);
    }
}

#[test]
fn old_diffusers_keys_of_attention_processors() {
    let (w, a, b) = (random(&[4, 3]), random(&[2, 3]), random(&[4, 2]));
    let names = ["unet.attn1.to_out.0.weight", "text_encoder.q_proj.weight"];
    let adapter = [
        ("unet.attn1.processor.to_out_lora.down.weight", &a),
        ("unet.attn1.processor.to_out_lora.up.weight", &b),
        ("text_encoder.q_proj.lora_linear_layer.down.weight", &a),
        ("text_encoder.q_proj.lora_linear_layer.up.weight", &b),
    ];
    let out = merge_files(&names.map(|name| (name, &w)), &adapter, 1.0);
    names.iter().for_each(|name| assert_close(&out[name], &plus(&w, 1.0, &product(&b, &a))));
}

#[test]
fn flux_projections_are_rows_of_fused_tensors() {
    let (fused, modulation, a) = (random(&[14, 2]), random(&[4, 2]), random(&[1, 2]));
    let (key_b, mlp_b, diff, zeros) = (random(&[2, 1]), random(&[8, 1]), random(&[4, 2]), matrix(&[2, 2], |_, _| 0.0));
    let base = [("single_blocks.0.linear1.weight", &fused), ("final_layer.adaLN_modulation.1.weight", &modulation)];
    let adapter = [
        ("transformer.single_transformer_blocks.0.attn.to_k.lora_A.weight", &a),
        ("transformer.single_transformer_blocks.0.attn.to_k.lora_B.weight", &key_b),
        ("transformer.single_transformer_blocks.0.proj_mlp.lora_A.weight", &a),
        ("transformer.single_transformer_blocks.0.proj_mlp.lora_B.weight", &mlp_b),
        ("transformer.norm_out.linear.diff", &diff),
    ];
    let out = merge_files(&base, &adapter, 1.0);
    let delta = joined(&[14, 2], &[&zeros, &product(&key_b, &a), &zeros, &product(&mlp_b, &a)]);
    assert_close(&out[base[0].0], &plus(&fused, 1.0, &delta));
    assert_close(&out[base[1].0], &plus(&modulation, 1.0, &rows(&diff, [2, 3, 0, 1])));
}

#[test]
fn a_fused_flux_adapter_is_dealt_among_diffusers_tensors() {
    let (work, w, mlp, a, b) = (Workspace::new(), random(&[2, 3]), random(&[8, 3]), random(&[2, 3]), random(&[14, 2]));
    let names = ["attn.to_q", "attn.to_k", "attn.to_v", "proj_mlp"]
        .map(|end| format!("single_transformer_blocks.0.{end}.weight"));
    let base: Vec<_> = names.iter().map(String::as_str).zip([&w, &w, &w, &mlp]).collect();
    let adapter = [
        ("lora_unet_single_blocks_0_linear1.lora_down.weight", &a),
        ("lora_unet_single_blocks_0_linear1.lora_up.weight", &b),
    ];
    let out = merge_files(&base, &adapter, 1.0);
    for ((name, weight), own_rows) in base.iter().zip([0..2, 2..4, 4..6, 6..14]) {
        assert_close(&out[name], &plus(weight, 1.0, &product(&rows(&b, own_rows), &a)));
    }
    let (partial, adapter) = (work.save("base.safetensors", &base[1..]), work.save("adapter.safetensors", &adapter));
    assert_refused(&work.request(&partial, &[(&adapter, 1.0)]), &["linear1", "matches no tensor"]);
}

#[test]
fn open_clip_fuses_its_attention_and_transposes_its_projection() {
    let (work, fused, bias, square) = (Workspace::new(), random(&[6, 2]), random(&[6]), random(&[2, 2]));
    let names =
        ["transformer.resblocks.0.attn.in_proj_weight", "transformer.resblocks.0.attn.in_proj_bias", "text_projection"]
            .map(|end| format!("cond_stage_model.model.{end}"));
    let base = work.save("base.safetensors", &[(&names[0], &fused), (&names[1], &bias), (&names[2], &square)]);
    let (diff, saved) = (random(&[2, 2]), random(&[2]));
    let adapter = [
        ("lora_te_text_model_encoder_layers_0_self_attn_v_proj.diff", &diff),
        ("lora_te_text_model_encoder_layers_0_self_attn_q_proj.bias", &saved),
        ("lora_te_text_projection.diff", &diff),
    ];
    let adapter = work.save("adapter.safetensors", &adapter);
    let expected: [Tensor; 3] = [
        joined(&[6, 2], &[&rows(&fused, 0..4), &plus(&rows(&fused, 4..6), 1.0, &diff)]),
        joined(&[6], &[&saved, &rows(&bias, 2..6)]),
        plus(&square, 1.0, &transposed(&diff)),
    ];
    // The rows that no adapter changes are copied in the first case, and converted in the second.
    for dtype in [DType::F32, DType::F16] {
        let (out, _) = work.run(&base, work.request(&base, &[(&adapter, 1.0)]).dtype(dtype));
        names
            .iter()
            .zip(&expected)
            .for_each(|(name, expected)| assert_eq!(out[name], expected.convert(dtype).unwrap()));
    }
}

#[test]
fn a_rename_spares_pefts_prefix_and_the_names_in_its_patterns() {
    let (work, w, a, b) = (Workspace::new(), random(&[4, 3]), random(&[2, 3]), random(&[4, 2]));
    let base = work.save("base.safetensors", &[("net.dense.weight", &w)]);
    let keys = [("model.fc.lora_A.weight", &a), ("model.fc.lora_B.weight", &b), ("extra.weight", &w)];
    let adapter = work.peft("adapter", json!({ "alpha_pattern": { "^model.fc": 10 } }), &keys);
    let mut request = work.request(&base, &[(&adapter, 1.0)]);
    let (out, summary) = work.run(&base, request.rename("model.", "net.").rename("net.fc", "net.dense").skip("extra"));
    assert_close(&out["net.dense.weight"], &plus(&w, 5.0, &product(&b, &a)));
    assert_eq!((summary.skipped(), summary.warnings()), (1, &[][..]));
}

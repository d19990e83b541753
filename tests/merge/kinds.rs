//! Each kind of adapter, and each way to name its tensors.

use graphrun::{DType, Tensor};
use serde_json::json;

use crate::support::*;

/// `M[o, i, k] = sum(p, q) core[p, q, k] * x[p, o] * y[q, i]`
fn tucker(core: &Tensor, x: &Tensor, y: &Tensor) -> Tensor {
    let (rank, kernel) = (core.shape()[0], core.shape()[2..].iter().product::<usize>());
    let (t, left, right) = (at(core), at(x), at(y));
    matrix(&[columns(x), columns(y) * kernel], |o, column| {
        let term = |p, q| t(p, q * kernel + column % kernel) * left(p, o) * right(q, column / kernel);
        (0..rank * rank).map(|pq| term(pq / rank, pq % rank)).sum()
    })
}

fn kronecker(w1: &Tensor, w2: &Tensor) -> Tensor {
    let (outer, inner, c, d) = (at(w1), at(w2), w2.shape()[0], columns(w2));
    matrix(&[w1.shape()[0] * c, columns(w1) * d], |o, i| outer(o / c, i / d) * inner(o % c, i % d))
}

fn hadamard(a: &Tensor, b: &Tensor) -> Tensor {
    let (first, second) = (at(a), at(b));
    matrix(a.shape(), |row, column| first(row, column) * second(row, column))
}

/// `v`, with the values that share a `group(row, column)` brought to that group's length.
fn normalised(v: &Tensor, lengths: &Tensor, group: impl Fn(usize, usize) -> usize) -> Tensor {
    let (value, lengths) = (at(v), lengths.to_f32());
    let mut squares = vec![0.0; lengths.len()];
    v.to_f32()
        .iter()
        .enumerate()
        .for_each(|(index, x)| squares[group(index / columns(v), index % columns(v))] += x * x);
    matrix(v.shape(), |row, column| {
        value(row, column) * lengths[group(row, column)] / f32::sqrt(squares[group(row, column)])
    })
}

#[test]
fn lora_keeps_each_dtype_and_copies_the_rest() {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        let [w, other, a, b] = [[6, 10], [3, 5], [2, 10], [6, 2]].map(|shape| random(&shape).convert(dtype).unwrap());
        let steps = Tensor::from_i32(&[1], &[7]).unwrap();
        let base = [("fc.weight", &w), ("other.weight", &other), ("steps", &steps)];
        let out = merge_peft(&base, json!({}), &[("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b)], 1.0);
        assert_close(&out["fc.weight"], &plus(&w, 2.0, &product(&b, &a)));
        assert_eq!((out["fc.weight"].dtype(), &out["other.weight"], &out["steps"]), (dtype, &other, &steps));
    }
}

#[test]
fn every_key_style_finds_its_tensor() {
    let styles = [
        ("blocks.0.to_q.weight", "blocks.0.to_q", "lora_A.weight", "lora_B.weight"),
        ("blocks.0.to_q.weight", "base_model.model.blocks.0.to_q", "lora_A.default.weight", "lora_B.default.weight"),
        ("blocks.0.to_q.weight", "diffusion_model.blocks.0.to_q", "lora_down.weight", "lora_up.weight"),
        ("blocks.0.to_q.weight", "transformer.blocks.0.to_q", "lora_A.weight", "lora_B.weight"),
        ("blocks.0.to_q.weight", "unet.blocks.0.to_q", "lora.down.weight", "lora.up.weight"),
        ("blocks.0.to_q.weight", "lycoris_blocks_0_to_q", "lora_down.weight", "lora_up.weight"),
        ("transformer.blocks.0.to_q.weight", "lora_transformer_blocks_0_to_q", "lora_down.weight", "lora_up.weight"),
        ("model.diffusion_model.in_layers.2.weight", "lora_unet_in_layers_2", "lora_down.weight", "lora_up.weight"),
        ("model.diffusion_model.in_layers.2.weight", "diffusion_model.in_layers.2", "lora_A.weight", "lora_B.weight"),
        (
            "cond_stage_model.transformer.text_model.fc1.weight",
            "lora_te_text_model_fc1",
            "lora_down.weight",
            "lora_up.weight",
        ),
        (
            "conditioner.embedders.0.transformer.text_model.fc1.weight",
            "lora_te1_text_model_fc1",
            "lora_down.weight",
            "lora_up.weight",
        ),
        ("text_encoder_2.text_model.fc1.weight", "lora_te2_text_model_fc1", "lora_down.weight", "lora_up.weight"),
    ];
    let (w, a, b) = (random(&[6, 10]), random(&[2, 10]), random(&[6, 2]));
    for (name, module, down, up) in styles {
        let [down, up, alpha] = [down, up, "alpha"].map(|suffix| format!("{module}.{suffix}"));
        let out = merge_files(&[(name, &w)], &[(&down, &a), (&up, &b), (&alpha, &scalar(2.0))], 1.0);
        assert_close(&out[name], &plus(&w, 1.0, &product(&b, &a)));
    }
}

#[test]
fn alpha_is_divided_by_the_rank_and_zero_means_the_rank() {
    let (w, a, b) = (random(&[6, 10]), random(&[2, 10]), random(&[6, 2]));
    for (alpha, scale) in [(scalar(1.0), 0.5), (scalar(0.0), 1.0), (Tensor::from_i32(&[], &[6]).unwrap(), 3.0)] {
        let adapter = [("fc.lora_down.weight", &a), ("fc.lora_up.weight", &b), ("fc.alpha", &alpha)];
        assert_close(
            &merge_files(&[("fc.weight", &w)], &adapter, -0.5)["fc.weight"],
            &plus(&w, -0.5 * scale, &product(&b, &a)),
        );
    }
}

#[test]
fn patterns_match_whole_words_and_the_first_wins() {
    let (w, a, b) = (random(&[6, 10]), random(&[4, 10]), random(&[6, 4]));
    let options = json!({
        "use_rslora": true,
        "rank_pattern": { "proj": 9, "q_proj": 4 },
        "alpha_pattern": { "^q_proj": 1, r"layers\.\d\.q_proj": 6, "q_proj": 2 },
    });
    let adapter = [("layers.0.q_proj.lora_A.weight", &a), ("layers.0.q_proj.lora_B.weight", &b)];
    let out = merge_peft(&[("layers.0.q_proj.weight", &w)], options, &adapter, 1.0);
    assert_close(&out["layers.0.q_proj.weight"], &plus(&w, 3.0, &product(&b, &a)));
}

#[test]
fn peft_weights_use_the_config_beside_them_or_are_refused() {
    let (work, w, a, b) = (Workspace::new(), random(&[6, 10]), random(&[2, 10]), random(&[6, 2]));
    let base = work.save("base.safetensors", &[("fc.weight", &w)]);
    let folder = work.peft("adapter", json!({}), &[("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b)]);
    let request = work.request(&base, &[(&folder.join("adapter_model.safetensors"), 1.0)]);
    assert_close(&work.run(&base, &request).0["fc.weight"], &plus(&w, 2.0, &product(&b, &a)));

    std::fs::remove_file(folder.join("adapter_config.json")).unwrap();
    assert_refused(&request, &["no alpha", "adapter_config.json", "state its alpha"]);
}

#[test]
fn convolution_with_and_without_a_core() {
    let (w, a, b) = (random(&[6, 4, 3, 3]), random(&[2, 4, 3, 3]), random(&[6, 2, 1, 1]));
    let out = merge_files(&[("c.weight", &w)], &[("c.lora_down.weight", &a), ("c.lora_up.weight", &b)], 1.0);
    assert_close(&out["c.weight"], &plus(&w, 1.0, &product(&b, &a)));

    let (a, core) = (random(&[2, 4, 1, 1]), random(&[2, 2, 3, 3]));
    let adapter = [("c.lora_down.weight", &a), ("c.lora_mid.weight", &core), ("c.lora_up.weight", &b)];
    let out = merge_files(&[("c.weight", &w)], &adapter, 1.0);
    assert_close(&out["c.weight"], &plus(&w, 1.0, &tucker(&core, &transposed(&b), &a)));
}

#[test]
fn gpt2_layers_are_transposed_and_its_head_is_not_whatever_the_flag() {
    let (attention, square, a, b) = (random(&[4, 12]), random(&[4, 4]), random(&[2, 4]), random(&[4, 2]));
    let base = [("h.0.c_attn.weight", &attention), ("h.0.c_proj.weight", &square), ("lm_head.weight", &square)];
    let adapter = [
        ("transformer.h.0.c_proj.lora_A.weight", &a),
        ("transformer.h.0.c_proj.lora_B.weight", &b),
        ("lm_head.lora_A.weight", &a),
        ("lm_head.lora_B.weight", &b),
    ];
    for flag in [true, false] {
        let out = merge_peft(&base, json!({ "fan_in_fan_out": flag }), &adapter, 1.0);
        assert_close(&out["h.0.c_proj.weight"], &plus(&square, 2.0, &transposed(&product(&b, &a))));
        assert_close(&out["lm_head.weight"], &plus(&square, 2.0, &product(&b, &a)));
    }
}

#[test]
fn an_embedding_is_replaced_by_a_longer_one_and_then_updated() {
    let (w, saved, a, b) = (random(&[6, 4]), random(&[8, 4]), random(&[2, 8]), random(&[4, 2]));
    let adapter = [("e.lora_embedding_A", &a), ("e.lora_embedding_B", &b), ("e.base_layer.weight", &saved)];
    for scale in [1.0, 0.25] {
        let (old, new) = (at(&w), at(&saved));
        let start = matrix(&[8, 4], |r, c| if r < 6 { old(r, c) + scale * (new(r, c) - old(r, c)) } else { new(r, c) });
        let out = merge_peft(&[("e.weight", &w)], json!({}), &adapter, scale.into());
        assert_close(&out["e.weight"], &plus(&start, 2.0 * scale, &transposed(&product(&b, &a))));
    }
}

#[test]
fn saved_modules_replace_tensors_or_add_them() {
    let (norm, new_norm, score) = (random(&[4]), random(&[4]), random(&[3, 4]));
    let adapter = [("norm.weight", &new_norm), ("score.weight", &score), ("extra.dense.bias", &norm)];
    let out = merge_peft(&[("norm.weight", &norm)], json!({ "modules_to_save": ["norm", "extra"] }), &adapter, 1.0);
    assert_eq!([&out["norm.weight"], &out["score.weight"], &out["extra.dense.bias"]], [&new_norm, &score, &norm]);
}

#[test]
fn biases_and_differences() {
    let ([w, diff, set], [bias, change]) = ([(); 3].map(|()| random(&[6, 10])), [(); 2].map(|()| random(&[6])));
    let (a, b) = (random(&[2, 10]), random(&[6, 2]));
    let adapter = [("fc.lora_A.weight", &a), ("fc.lora_B.weight", &b), ("fc.lora_B.bias", &change)];
    let out = merge_peft(&[("fc.weight", &w), ("fc.bias", &bias)], json!({ "lora_bias": true }), &adapter, 0.25);
    assert_close(&out["fc.bias"], &plus(&bias, 0.5, &change));

    let base = [("fc.weight", &w), ("fc.bias", &bias), ("n.weight", &bias), ("n.bias", &bias), ("g.weight", &w)];
    let adapter = [
        ("fc.diff", &diff),
        ("fc.diff_b", &change),
        ("n.w_norm", &change),
        ("n.b_norm", &change),
        ("g.set_weight", &set),
    ];
    let out = merge_files(&base, &adapter, 0.5);
    assert_close(&out["fc.weight"], &plus(&w, 0.5, &diff));
    assert_close(&out["g.weight"], &plus(&w, 0.5, &plus(&set, -1.0, &w)));
    ["fc.bias", "n.weight", "n.bias"].iter().for_each(|name| assert_close(&out[name], &plus(&bias, 0.5, &change)));
}

#[test]
fn loha_with_and_without_cores() {
    let (w, [a1, a2], [b1, b2]) =
        (random(&[6, 10]), [(); 2].map(|()| random(&[6, 2])), [(); 2].map(|()| random(&[2, 10])));
    let adapter = [("m.hada_w1_a", &a1), ("m.hada_w1_b", &b1), ("m.hada_w2_a", &a2), ("m.hada_w2_b", &b2)];
    let out = merge_peft(&[("m.weight", &w)], json!({ "peft_type": "LOHA", "alpha": 6 }), &adapter, 1.0);
    assert_close(&out["m.weight"], &plus(&w, 3.0, &hadamard(&product(&a1, &b1), &product(&a2, &b2))));

    let (w, [x1, x2], [t1, t2]) =
        (random(&[6, 10, 3, 2]), [&a1, &a2].map(transposed), [(); 2].map(|()| random(&[2, 2, 3, 2])));
    let adapter = [
        ("m.hada_w1_a", &x1),
        ("m.hada_w1_b", &b1),
        ("m.hada_t1", &t1),
        ("m.hada_w2_a", &x2),
        ("m.hada_w2_b", &b2),
        ("m.hada_t2", &t2),
    ];
    let out = merge_files(&[("m.weight", &w)], &adapter, 1.0);
    assert_close(&out["m.weight"], &plus(&w, 1.0, &hadamard(&tucker(&t1, &x1, &b1), &tucker(&t2, &x2, &b2))));
}

#[test]
fn lokr_with_full_factors_takes_its_scale_only_from_peft() {
    let (w, w1, w2, alpha) = (random(&[6, 20]), random(&[2, 4]), random(&[3, 5]), scalar(7.0));
    let adapter = [("m.lokr_w1", &w1), ("m.lokr_w2", &w2), ("m.alpha", &alpha)];
    assert_close(&merge_files(&[("m.weight", &w)], &adapter, 1.0)["m.weight"], &plus(&w, 1.0, &kronecker(&w1, &w2)));
    let out = merge_peft(&[("m.weight", &w)], json!({ "peft_type": "LOKR", "alpha": 5 }), &adapter[..2], 1.0);
    assert_close(&out["m.weight"], &plus(&w, 2.5, &kronecker(&w1, &w2)));
}

#[test]
fn lokr_on_a_conv1d_has_the_layout_that_its_trainer_used() {
    let (w, w1, w2) = (random(&[6, 20, 3]), random(&[2, 4]), random(&[3, 5, 3]));
    let adapter = [("m.lokr_w1", &w1), ("m.lokr_w2", &w2)];
    assert_close(&merge_files(&[("m.weight", &w)], &adapter, 1.0)["m.weight"], &plus(&w, 1.0, &kronecker(&w1, &w2)));

    let (first, second) = (at(&w1), at(&w2));
    let delta = matrix(w.shape(), |o, i| first(o % 2, i / 3 % 4) * second(o / 2, i / 12 * 3 + i % 3));
    let out = merge_peft(&[("m.weight", &w)], json!({ "peft_type": "LOKR", "alpha": 2 }), &adapter, 1.0);
    assert_close(&out["m.weight"], &plus(&w, 1.0, &delta));
}

#[test]
fn lokr_with_low_rank_factors_and_kernels() {
    let (w, alpha) = (random(&[12, 20, 3, 3]), scalar(1.0));
    let (a1, b1, w1) = (random(&[4, 2]), random(&[2, 4]), random(&[4, 4]));
    let (a2, b2, w2) = (random(&[3, 2]), random(&[2, 45]), random(&[3, 5, 3, 3]));
    let (x, y, core) = (random(&[2, 3]), random(&[2, 5]), random(&[2, 2, 3, 3]));
    let cases: [(&Named, _); 3] = [
        (&[("m.lokr_w1_a", &a1), ("m.lokr_w1_b", &b1), ("m.lokr_w2", &w2)], kronecker(&product(&a1, &b1), &w2)),
        (&[("m.lokr_w1", &w1), ("m.lokr_w2_a", &a2), ("m.lokr_w2_b", &b2)], kronecker(&w1, &product(&a2, &b2))),
        (
            &[("m.lokr_w1", &w1), ("m.lokr_w2_a", &x), ("m.lokr_w2_b", &y), ("m.lokr_t2", &core)],
            kronecker(&w1, &tucker(&core, &x, &y)),
        ),
    ];
    for (factors, delta) in cases {
        let out = merge_files(&[("m.weight", &w)], &[factors, &[("m.alpha", &alpha)]].concat(), 1.0);
        assert_close(&out["m.weight"], &plus(&w, 0.5, &delta));
    }
}

#[test]
fn dora_takes_its_axis_from_the_key_and_the_shape() {
    let (w, a, b) = (random(&[4, 4, 3, 3]), random(&[2, 4, 3, 3]), random(&[4, 2, 1, 1]));
    let v = plus(&w, 1.0, &product(&b, &a));
    let cases = [
        ("c.lora_magnitude_vector", [1, 4, 1, 1], true),
        ("c.dora_scale", [4, 1, 1, 1], true),
        ("c.dora_scale", [1, 4, 1, 1], false),
    ];
    for (key, shape, is_per_output) in cases {
        let lengths = random(&shape);
        let full = normalised(&v, &lengths, |row, column| if is_per_output { row } else { column / 9 });
        for scale in [1.0, 0.5] {
            let out = merge_files(
                &[("c.weight", &w)],
                &[("c.lora_A.weight", &a), ("c.lora_B.weight", &b), (key, &lengths)],
                scale.into(),
            );
            assert_close(&out["c.weight"], &plus(&w, scale, &plus(&full, -1.0, &w)));
        }
    }
}

#[test]
fn dora_on_a_transposed_weight_has_a_norm_for_each_column() {
    let (w, a, b, lengths) = (random(&[6, 4]), random(&[2, 6]), random(&[4, 2]), random(&[4]));
    let expected = normalised(&plus(&w, 2.0, &transposed(&product(&b, &a))), &lengths, |_, column| column);
    for (down, up, flag) in
        [("m.lora_embedding_A", "m.lora_embedding_B", false), ("m.lora_A.weight", "m.lora_B.weight", true)]
    {
        let adapter = [(down, &a), (up, &b), ("m.lora_magnitude_vector", &lengths)];
        let out = merge_peft(&[("m.weight", &w)], json!({ "use_dora": true, "fan_in_fan_out": flag }), &adapter, 1.0);
        assert_close(&out["m.weight"], &expected);
    }
}

#[test]
fn dora_leaves_a_row_of_zeros_as_zeros() {
    let (w, a, b, lengths) = (matrix(&[2, 4], |_, _| 0.0), random(&[2, 4]), matrix(&[2, 2], |_, _| 0.0), random(&[2]));
    let adapter = [("m.lora_A.weight", &a), ("m.lora_B.weight", &b), ("m.lora_magnitude_vector", &lengths)];
    assert_eq!(merge_peft(&[("m.weight", &w)], json!({}), &adapter, 1.0)["m.weight"].to_f32(), [0.0; 8]);
}

#[test]
fn adapters_apply_in_order_and_dora_sees_the_running_weight() {
    let (work, w, a, b, lengths) =
        (Workspace::new(), random(&[6, 10]), random(&[2, 10]), random(&[6, 2]), random(&[6, 1]));
    let (base, diff) = (work.save("base.safetensors", &[("m.weight", &w)]), random(&[6, 10]));
    let first = work.save("first.safetensors", &[("m.diff", &diff)]);
    let second = work
        .save("second.safetensors", &[("m.lora_A.weight", &a), ("m.lora_B.weight", &b), ("m.dora_scale", &lengths)]);
    let expected = normalised(&plus(&plus(&w, -0.5, &diff), 1.0, &product(&b, &a)), &lengths, |row, _| row);
    assert_close(&work.merge(&base, &[(&first, -0.5), (&second, 1.0)])["m.weight"], &expected);
    assert_eq!(work.merge(&base, &[(&first, 0.0), (&second, 0.0)])["m.weight"], w);
}

#[test]
fn a_replacement_that_two_adapters_share_does_not_undo_the_first() {
    let (work, [w, saved, diff]) = (Workspace::new(), [(); 3].map(|()| random(&[6, 10])));
    let base = work.save("base.safetensors", &[("m.weight", &w)]);
    let adapter = work.save("adapter.safetensors", &[("m.base_layer.weight", &saved), ("m.diff", &diff)]);
    assert_close(&work.merge(&base, &[(&adapter, 1.0), (&adapter, 1.0)])["m.weight"], &plus(&saved, 2.0, &diff));
}

#[test]
fn a_large_tensor_is_merged_in_pieces() {
    // A prime number of rows, so that the pieces are of two sizes.
    let (w, w1, w2) = (random(&[2053, 2100]), random(&[2053, 3]), random(&[1, 700]));
    let (a, b) = (random(&[2, 2053]), random(&[2100, 2]));
    let adapter = [("k.lokr_w1", &w1), ("k.lokr_w2", &w2), ("e.lora_embedding_A", &a), ("e.lora_embedding_B", &b)];
    let out = merge_files(&[("k.weight", &w), ("e.weight", &w), ("copied", &w)], &adapter, 1.0);
    assert_close(&out["k.weight"], &plus(&w, 1.0, &kronecker(&w1, &w2)));
    assert_close(&out["e.weight"], &plus(&w, 1.0, &transposed(&product(&b, &a))));
    assert!(out["copied"] == w);
}

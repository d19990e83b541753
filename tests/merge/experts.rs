//! PEFT's `target_parameters`, on each way of storing a mixture of experts.

use std::path::PathBuf;

use graphrun::Tensor;
use serde_json::json;

use crate::support::*;
use crate::writers::gguf;

const EXPERTS: usize = 3;
const MODULE: &str = "model.layers.0.mlp.experts";

/// The factors of a LoRA of rank 2 on a stack, and each expert's `B A`.
fn stacked_lora([outputs, inputs]: [usize; 2]) -> (Tensor, Tensor, [Tensor; EXPERTS]) {
    let (a, b) = (random(&[2 * EXPERTS, inputs]), random(&[outputs, 2 * EXPERTS]));
    let deltas = std::array::from_fn(|expert| {
        product(
            &transposed(&rows(&transposed(&b), [expert, EXPERTS + expert])),
            &rows(&a, [2 * expert, 2 * expert + 1]),
        )
    });
    (a, b, deltas)
}

/// An adapter with a scale of 2, and the deltas of `gate_up_proj` and of `down_proj`.
fn adapter(work: &Workspace, shapes: [[usize; 2]; 2]) -> (PathBuf, [[Tensor; EXPERTS]; 2]) {
    let [gate_up, down] = shapes.map(stacked_lora);
    let keys =
        ["base_layer.lora_A", "base_layer.lora_B", "lora_A", "lora_B"].map(|end| format!("{MODULE}.{end}.weight"));
    let factors: Vec<_> = keys.iter().map(String::as_str).zip([&gate_up.0, &gate_up.1, &down.0, &down.1]).collect();
    let options = json!({ "target_parameters": ["mlp.experts.down_proj", "gate_up_proj"] });
    (work.peft("adapter", options, &factors), [gate_up.2, down.2])
}

fn stack(matrices: [Tensor; EXPERTS]) -> Tensor {
    joined(&[&[EXPERTS], matrices[0].shape()].concat(), &matrices.each_ref())
}

#[test]
fn experts_that_are_stored_one_by_one_have_gate_rows_before_up_rows() {
    let layouts = [("mlp", ["gate_proj", "up_proj", "down_proj"]), ("block_sparse_moe", ["w1", "w3", "w2"])];
    // gate_up_proj is square, so only down_proj shows that early releases of PEFT took a stack the other way round.
    for ((block, layers), is_early) in layouts.into_iter().zip([false, true]) {
        let (work, weights) = (Workspace::new(), [[2, 4], [2, 4], [4, 2]].map(|shape| random(&shape)));
        let names: [_; EXPERTS] = std::array::from_fn(|expert| {
            layers.map(|layer| format!("model.layers.0.{block}.experts.{expert}.{layer}.weight"))
        });
        let base: Vec<_> = names.iter().flat_map(|names| names.iter().map(String::as_str).zip(&weights)).collect();
        let (adapter, deltas) = adapter(&work, [[4, 4], if is_early { [2, 4] } else { [4, 2] }]);
        let out = work.merge(&work.save("base.safetensors", &base), &[(&adapter, 1.0)]);
        let [gate_up, down] =
            deltas.map(|deltas| deltas.map(|delta| if is_early { transposed(&delta) } else { delta }));
        for (expert, names) in names.iter().enumerate() {
            assert_close(&out[&names[0]], &plus(&weights[0], 2.0, &rows(&gate_up[expert], 0..2)));
            assert_close(&out[&names[1]], &plus(&weights[1], 2.0, &rows(&gate_up[expert], 2..4)));
            assert_close(&out[&names[2]], &plus(&weights[2], 2.0, &down[expert]));
        }
    }
}

#[test]
fn a_stack_may_be_stored_either_way_round() {
    for is_transposed in [false, true] {
        let work = Workspace::new();
        let (adapter, deltas) = adapter(&work, [[8, 4], [4, 4]]);
        let deltas =
            deltas.map(|deltas| stack(deltas.map(|delta| if is_transposed { transposed(&delta) } else { delta })));
        let (names, weights) = (
            ["gate_up_proj", "down_proj"].map(|end| format!("{MODULE}.{end}")),
            deltas.each_ref().map(|delta| random(delta.shape())),
        );
        let base = work.save("base.safetensors", &[(&names[0], &weights[0]), (&names[1], &weights[1])]);
        let out = work.merge(&base, &[(&adapter, 1.0)]);
        (0..2).for_each(|index| assert_close(&out[&names[index]], &plus(&weights[index], 2.0, &deltas[index])));
    }
}

#[test]
fn a_square_stack_alone_is_transposed_in_gpt_oss() {
    let (w, bias, (a, b, deltas)) = (random(&[EXPERTS, 4, 4]), random(&[EXPERTS, 4]), stacked_lora([4, 4]));
    let adapter = [("mlp.experts.lora_A.weight", &a), ("mlp.experts.lora_B.weight", &b)];
    let options = json!({ "target_parameters": ["down_proj"], "alpha_pattern": { "experts.down_proj": 1 } });
    let base = [("mlp.experts.down_proj", &w), ("mlp.experts.down_proj_bias", &bias)];
    for (base, deltas) in [(&base[..], deltas.each_ref().map(transposed)), (&base[..1], deltas)] {
        assert_close(&merge_peft(base, options.clone(), &adapter, 1.0)[base[0].0], &plus(&w, 0.5, &stack(deltas)));
    }
}

#[test]
fn gguf_stacks_gate_and_up_apart() {
    let (work, w, down_w) = (Workspace::new(), random(&[EXPERTS, 2, 5]), random(&[EXPERTS, 5, 2]));
    let names = ["gate", "up", "down"].map(|layer| format!("blk.0.ffn_{layer}_exps.weight"));
    let base = gguf(&work, "qwen3moe", &[(&names[0], &w), (&names[1], &w), (&names[2], &down_w)]);
    let (adapter, [gate_up, down]) = adapter(&work, [[4, 5], [5, 2]]);
    let out = work.merge(&base, &[(&adapter, 1.0)]);
    assert_close(&out[&names[0]], &plus(&w, 2.0, &stack(gate_up.each_ref().map(|delta| rows(delta, 0..2)))));
    assert_close(&out[&names[1]], &plus(&w, 2.0, &stack(gate_up.each_ref().map(|delta| rows(delta, 2..4)))));
    assert_close(&out[&names[2]], &plus(&down_w, 2.0, &stack(down)));
}

#[test]
fn a_plain_matrix_may_be_a_target_parameter() {
    let (w, a, b) = (random(&[3, 4]), random(&[2, 4]), random(&[3, 2]));
    for name in ["router.weight", "router.kernel"] {
        let options = json!({ "target_parameters": [name], "alpha_pattern": { name: 6 } });
        let out =
            merge_peft(&[(name, &w)], options, &[("router.lora_A.weight", &a), ("router.lora_B.weight", &b)], 1.0);
        assert_close(&out[name], &plus(&w, 3.0, &product(&b, &a)));
    }
}

#[test]
fn stacks_that_do_not_fit() {
    let work = Workspace::new();
    let (adapter, _) = adapter(&work, [[8, 5], [5, 4]]);
    for (experts, width, words) in [(2, 5, "has 3 experts"), (4, 5, "has 3 experts"), (3, 6, "target_parameters")] {
        let (gate_up, down) = (random(&[experts, 8, width]), random(&[experts, width, 4]));
        let base = work.save(
            "base.safetensors",
            &[(&format!("{MODULE}.gate_up_proj"), &gate_up), (&format!("{MODULE}.down_proj"), &down)],
        );
        assert_refused(&work.request(&base, &[(&adapter, 1.0)]), &[MODULE, words]);
    }
}

//! graphs/llama.ron, qwen3_moe.ron and sample.ron.

use graphrun::{DType, Graph, Tensor, Tensors};

use crate::support::h200;

#[test]
#[cfg(feature = "runtime")]
fn two_sequences_of_different_lengths_get_the_logits_of_transformers() {
    let ints = |shape: &[usize], values: &[i32]| Tensor::from_i32(shape, values).unwrap();
    let ids = [3, 9, 27, 1, 14, 30, 8, 21, 5, 17, 2, 7, 7, 19, 4, 0, 0, 0, 0, 0, 0, 0];
    let prompt = Tensors::new().with("ids", ints(&[2, 11], &ids)).with("lengths", ints(&[2], &[11, 4]));
    let next = Tensors::new().with("ids", ints(&[2, 1], &[11, 25])).with("offsets", ints(&[2], &[11, 4]));
    for name in ["llama", "qwen3_moe"] {
        let answers = graphrun::TensorFile::open(format!("tests/fixtures/decoders/{name}.safetensors")).unwrap();
        let mut graph = crate::models::load(name);
        graph.set("batch", 2).unwrap().set("context", 16).unwrap();
        let mut session = graphrun::Session::new(&crate::common::device(), &graph).unwrap();
        for (step, inputs) in [("prompt", &prompt), ("next", &next)] {
            let (got, wanted) =
                (session.run(inputs).unwrap()["logits"].to_f32(), answers.tensor(step).unwrap().to_f32());
            let error = got.iter().zip(&wanted).map(|(got, wanted)| (got - wanted).abs()).fold(0.0, f32::max);
            assert!(
                got.len() == wanted.len() && got.iter().all(|logit| logit.is_finite()) && error < 2e-5,
                "{name}, {step}: {error}"
            );
        }
    }
}

#[test]
fn the_experts_of_qwen3_30b_need_a_small_arena_and_no_copy() {
    let zeros = |dtype: DType, shape: &[usize]| {
        Tensor::new(dtype, shape, vec![0; shape.iter().product::<usize>() / dtype.block_len() * dtype.block_bytes()])
            .unwrap()
    };
    #[rustfmt::skip]
    let layer: [(&str, &[usize]); 12] = [
        ("attn_norm", &[2048]), ("ffn_norm", &[2048]), ("attn_q_norm", &[128]), ("attn_k_norm", &[128]),
        ("attn_q", &[4096, 2048]), ("attn_k", &[512, 2048]), ("attn_v", &[512, 2048]), ("attn_output", &[2048, 4096]),
        ("ffn_gate_inp", &[128, 2048]), ("ffn_gate_exps", &[128, 768, 2048]), ("ffn_up_exps", &[128, 768, 2048]),
        ("ffn_down_exps", &[128, 2048, 768]),
    ];
    let layer = layer.map(|(name, shape)| (name, zeros(if shape.len() > 1 { DType::Q4_K } else { DType::F32 }, shape)));
    let layers = (0..48)
        .flat_map(|i| layer.iter().map(move |(name, tensor)| (format!("blk.{i}.{name}.weight"), tensor.clone())));
    let ends = [
        ("token_embd.weight", zeros(DType::Q4_K, &[151_936, 2048])),
        ("output_norm.weight", zeros(DType::F32, &[2048])),
    ];
    let mut graph = Graph::load("graphs/qwen3_moe.ron").unwrap();
    graph
        .set_weight_tensors(
            "model",
            layers.chain(ends.map(|(name, tensor)| (name.to_owned(), tensor))).collect::<Tensors>(),
        )
        .unwrap();
    for (param, value) in [
        ("layers", 48),
        ("width", 2048),
        ("heads", 32),
        ("kv_heads", 4),
        ("head_dim", 128),
        ("chosen", 8),
        ("tokens", 512),
        ("eps", 0),
    ] {
        graph.set(param, value).unwrap();
    }
    for float in [DType::F32, DType::F16] {
        let plan = graph.set_float(float).unwrap().plan(&h200()).unwrap();
        assert!(plan.arena_bytes() < 128 << 20, "{}", plan.arena_bytes());
        assert!(plan.load_steps().iter().chain(plan.steps()).all(|step| !step.node().contains("_exps")));
    }
}

#[test]
#[cfg(feature = "runtime")]
fn sampling_draws_the_tokens_that_top_k_and_top_p_leave_in_proportion_and_anew_in_each_run() {
    const DRAWS: usize = 4000;
    let logits = [0.1f32, 0.4, 0.05, 0.25, 0.2].map(f32::ln).repeat(DRAWS);
    let inputs = Tensors::new().with("logits", Tensor::from_f32(&[DRAWS, 5], &logits).unwrap());
    for ([temperature, top_k, top_p], wanted) in [
        ([1.0, 0.0, 1.0], [0.1, 0.4, 0.05, 0.25, 0.2]),
        ([1.0, 0.0, 0.7], [0.0, 0.47, 0.0, 0.29, 0.24]),
        ([0.5, 2.0, 1.0], [0.0, 0.72, 0.0, 0.28, 0.0]),
        ([0.0, 40.0, 0.9], [0.0, 1.0, 0.0, 0.0, 0.0]),
    ] {
        let mut graph = Graph::load("graphs/sample.ron").unwrap();
        graph.set("temperature", temperature).unwrap().set("top_k", top_k).unwrap().set("top_p", top_p).unwrap();
        let mut session = graphrun::Session::new(&crate::common::device(), &graph).unwrap();
        let [first, second] = [(); 2].map(|()| session.run(&inputs).unwrap()["token"].to_i32());
        for (token, wanted) in (0..).zip(wanted) {
            let share = first.iter().filter(|&&drawn| drawn == token).count() as f64 / DRAWS as f64;
            assert!(
                (share - wanted).abs() < 0.03 && (share == 0.0) == (wanted == 0.0),
                "token {token}: {share}, not {wanted}"
            );
        }
        assert_eq!(first == second, temperature == 0.0);
        session.reset_state().unwrap();
        assert_eq!(session.run(&inputs).unwrap()["token"].to_i32(), first);
    }
}

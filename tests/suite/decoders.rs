//! The graphs of GGUF decoders, and graphs/sample.ron.

use graphrun::{DType, ErrorKind, Graph, Target, Tensor, TensorFile, Tensors};

use crate::samples::gguf_with;
use crate::support::{fails, folder_of, h200, kernels, results};

/// The shipped graph for one of the files that tests/fixtures/make_scaled.py writes.
fn scaled(name: &str) -> Graph {
    let mut graph =
        Graph::load(if name.starts_with("llama") { "graphs/llama.ron" } else { "graphs/qwen3_moe.ron" }).unwrap();
    graph.set_weights("model", format!("tests/fixtures/decoders/scaled/{name}.gguf")).unwrap();
    graph.set("context", 256).unwrap().clone()
}

#[track_caller]
fn assert_close(got: &Tensor, wanted: &Tensor, tolerance: f32, label: &str) {
    let (got, wanted) = (got.to_f32(), wanted.to_f32());
    let is_close = got.len() == wanted.len() && got.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < tolerance);
    assert!(is_close, "{label} gives {got:?}, not {wanted:?}");
}

#[test]
#[cfg(feature = "runtime")]
fn two_sequences_of_different_lengths_get_the_logits_of_transformers() {
    let ints = |shape: &[usize], values: &[i32]| Tensor::from_i32(shape, values).unwrap();
    let ids = [3, 9, 27, 1, 14, 30, 8, 21, 5, 17, 2, 7, 7, 19, 4, 0, 0, 0, 0, 0, 0, 0];
    let prompt = Tensors::new().with("ids", ints(&[2, 11], &ids)).with("lengths", ints(&[2], &[11, 4]));
    let next = Tensors::new().with("ids", ints(&[2, 1], &[11, 25])).with("offsets", ints(&[2], &[11, 4]));
    for name in ["llama", "qwen3_moe"] {
        let answers = TensorFile::open(format!("tests/fixtures/decoders/{name}.safetensors")).unwrap();
        let mut graph = crate::models::load(name);
        graph.set("batch", 2).unwrap().set("context", 16).unwrap();
        let mut session = graphrun::Session::new(&crate::common::device(), &graph).unwrap();
        for (step, inputs) in [("prompt", &prompt), ("next", &next)] {
            let got = session.run(inputs).unwrap();
            assert_close(&got["logits"], &answers.tensor(step).unwrap(), 2e-5, &format!("{name}, {step}"));
        }
    }
}

/// Some of the hundred tokens after which llama.cpp gave its logits.
fn tokens(positions: std::ops::Range<i32>) -> Tensors {
    let ids = Vec::from_iter(positions.clone().map(|position| (7 * position + position / 5) % 16));
    let (ids, positions) = (Tensor::from_i32(&[1, ids.len()], &ids).unwrap(), Vec::from_iter(positions));
    Tensors::new().with("ids", ids).with("pos", Tensor::from_i32(&[positions.len()], &positions).unwrap())
}

/// Each file that tests/fixtures/make_architectures.py writes, with its logits.
fn architectures() -> Vec<(String, Graph, Tensor)> {
    let answers = TensorFile::open("tests/fixtures/decoders/architectures.safetensors").unwrap().tensors().unwrap();
    assert!(answers.iter().count() >= 10);
    let graph = |name: &str| Graph::load(format!("tests/fixtures/decoders/{name}.gguf")).unwrap();
    let with_graph = |(name, wanted): (&str, &Tensor)| {
        (name.to_owned(), graph(name).set("context", 128).unwrap().clone(), wanted.clone())
    };
    answers.iter().map(with_graph).collect()
}

/// On a CPU, llama.cpp takes GELU from a table of f16.
fn tolerance(name: &str) -> f32 {
    if name.starts_with("gemma") { 2e-2 } else { 2e-4 }
}

#[test]
fn each_architecture_gets_the_logits_of_llama_cpp() {
    for (name, graph, wanted) in architectures() {
        assert_eq!(graph.warnings(), [""; 0]);
        assert_close(&graph.reference(&tokens(0..100)).unwrap().outputs()["logits"], &wanted, tolerance(&name), &name);
    }
}

/// The second sequence starts again over what it has left, with padding, while the first takes its last token but one.
#[test]
#[cfg(feature = "runtime")]
fn each_architecture_takes_a_padded_batch_in_pieces() {
    let ints = |shape: &[usize], values: &[i32]| Tensor::from_i32(shape, values).unwrap();
    let ids = tokens(0..100)["ids"].to_i32();
    let batch = |starts: [usize; 2], lengths: [usize; 2]| {
        let width = lengths[0].max(lengths[1]);
        let row = |row: usize| ids[starts[row]..][..lengths[row]].iter().copied().chain([3; 100]).take(width);
        let [offsets, lengths] = [starts, lengths].map(|pair| ints(&[2], &pair.map(|value| value as i32)));
        let padded = ints(&[2, width], &Vec::from_iter((0..2).flat_map(row)));
        Tensors::new().with("ids", padded).with("offsets", offsets).with("lengths", lengths)
    };
    for (name, mut graph, wanted) in architectures() {
        graph.set("batch", 2).unwrap().set("context", 256).unwrap();
        let mut session = graphrun::Session::new(&crate::common::device(), &graph).unwrap();
        session.run(&batch([0, 0], [98, 99])).unwrap();
        session.run(&batch([98, 0], [1, 99])).unwrap();
        let got = session.run(&batch([99, 99], [1, 1])).unwrap();
        let twice = Tensor::from_f32(&[2, 16], &wanted.to_f32().repeat(2)).unwrap();
        assert_close(&got["logits"], &twice, tolerance(&name), &name);
    }
}

#[test]
#[cfg(feature = "runtime")]
fn a_delta_net_refuses_to_go_back_but_can_be_timed() {
    let (mut graph, device) = (Graph::load("tests/fixtures/decoders/qwen35.gguf").unwrap(), crate::common::device());
    for earlier in [5..6, 8..9] {
        let mut session = graphrun::Session::new(&device, &graph).unwrap();
        session.run(&tokens(0..9)).unwrap();
        fails(session.run(&tokens(earlier)), ErrorKind::Failed, &["a_delta_net_cannot_go_back"]);
    }
    let mut session = graphrun::Session::new(&device, graph.set("start", 5).unwrap()).unwrap();
    session.run(&Tensors::new()).unwrap();
    fails(session.run(&Tensors::new()), ErrorKind::Failed, &["a_delta_net_cannot_go_back"]);
    let mut session = graphrun::Session::new(&device, graph.set("timing", true).unwrap()).unwrap();
    assert!(session.bench(&Tensors::new(), std::time::Duration::ZERO).unwrap().runs > 1);
}

#[test]
fn each_kind_of_rope_scaling_gets_the_logits_of_llama_cpp() {
    let answers = TensorFile::open("tests/fixtures/decoders/scaled/logits.safetensors").unwrap().tensors().unwrap();
    assert!(answers.iter().count() > 10);
    for (name, wanted) in answers.iter() {
        let graph = scaled(name);
        assert_close(&graph.reference(&tokens(0..100)).unwrap().outputs()["logits"], wanted, 1e-4, name);
        // A prompt's rope is a kernel of its own, and a token's is part of a matvec.
        #[cfg(feature = "runtime")]
        {
            let target = crate::common::device().target();
            let mut session = crate::support::session(&graph, &target);
            session.run(&tokens(0..99)).unwrap();
            assert_close(&session.run(&tokens(99..100)).unwrap()["logits"], wanted, 1e-4, name);
            let needs_kernel = name.starts_with("qwen") && target.to_ron().contains("coherent_workgroups: false");
            assert_eq!(kernels(&graph.plan(&target).unwrap()).contains(&"rope"), needs_kernel, "{name}");
        }
    }
}

#[test]
fn scaling_adds_no_step_to_a_token() {
    let plan = |name| scaled(name).set_float(DType::F16).unwrap().plan(&h200()).unwrap();
    let plain = plan("llama_factor_0");
    assert!(!kernels(&plain).contains(&"rope"));
    for name in ["llama_yarn_freqs", "llama_longrope_long"] {
        assert_eq!(kernels(&plan(name)), kernels(&plain), "{name}");
    }
    assert_eq!(kernels(&plan("qwen3moe_yarn")), kernels(&plan("qwen3moe_linear")));
}

#[test]
fn a_narrow_float_leaves_the_frequencies_as_they_are() {
    let mut graph = scaled("llama_longrope_long");
    let exact = graph.add_output("frequencies").reference(&Tensors::new()).unwrap().outputs()["frequencies"].clone();
    for (label, outputs) in results(graph.set_float(DType::BF16).unwrap(), &Tensors::new()) {
        assert_close(&outputs["frequencies"], &exact, 1e-7, label);
    }
}

#[test]
fn a_file_that_a_graph_cannot_run_is_refused_by_name_and_with_no_hint_to_set_a_param() {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes()[..], text.as_bytes()].concat();
    for (graph, architecture, (key, kind, value), words) in [
        ("llama", "qwen2", ("qwen2.block_count", 0, vec![2]), "the weights are of 'qwen2'"),
        ("qwen3_moe", "llama", ("llama.block_count", 0, vec![2]), "the weights are of 'llama'"),
        ("llama", "llama", ("llama.rope.scaling.type", 8, text("dynamic")), "'dynamic' is not supported"),
        ("llama", "llama", ("llama.rope.scale_linear", 1, vec![0xff]), "cannot be -1"),
        ("qwen3_moe", "qwen3moe", ("qwen3moe.rope.scaling.type", 8, text("yarn")), "original context length"),
    ] {
        let file = gguf_with(&[("general.architecture", 8, &text(architecture)), (key, kind, &value)], &[]);
        let folder = folder_of(&[("m.gguf", file)]);
        let mut graph = Graph::load(format!("graphs/{graph}.ron")).unwrap();
        graph.set_weights("model", folder.path().join("m.gguf")).unwrap();
        assert_eq!(fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &[words]).remedy(), None);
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
        let of_experts = plan.load_steps().iter().chain(plan.steps()).filter(|step| step.node().contains("_exps"));
        assert!(of_experts.into_iter().all(|step| step.kernel() == "repack"));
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

#[test]
fn weights_are_repacked_only_if_all_their_readers_take_planes_and_there_is_room() {
    let is_repacked = |target: &Target, more: &str, outputs: &str| {
        let text = format!(
            r#"(version: 1, inputs: {{ "x": (dtype: F16, shape: [1, 1024]), "ids": (dtype: I32, shape: [3]) }},
            consts: {{ "w": (dtype: Q8_0, shape: [1024, 1024], data: Zeros) }},
            nodes: {{ "y": Linear(x: "x", w: "w"), {more} }}, outputs: ["y", {outputs}])"#
        );
        let plan = Graph::parse(&text).unwrap().plan(target).unwrap();
        plan.load_steps().iter().any(|step| step.kernel() == "repack")
    };
    assert!(is_repacked(&h200(), r#""rows": Gather(x: "w", indices: "ids")"#, r#""rows""#));
    assert!(!is_repacked(&h200(), "", r#""w""#));
    assert!(!is_repacked(&h200(), r#""twice": Concat(xs: ["w", "w"], axis: 0)"#, r#""twice""#));
    assert!(!is_repacked(&Target::portable(), "", ""));

    let memory = regex_lite::Regex::new(r"memory_bytes: .*").unwrap();
    let small = Target::parse(&memory.replace(&h200().to_ron(), "memory_bytes: Some(2000000),")).unwrap();
    assert!(!is_repacked(&small, "", ""));
}

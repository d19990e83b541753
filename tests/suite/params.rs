//! Params in flags and operands, params from the metadata of weights, and asserts.

use graphrun::{DType, ErrorKind, Graph, MetadataValue, Remedy, Target};

use crate::samples::gguf_with;
use crate::support::{expect, fails, folder_of, graph_with, scalars};

#[test]
fn a_flag_takes_an_expression_and_a_param_a_boolean() {
    let params = r#"params: { "backwards": true, "n": 2 },"#;
    let nodes = r#""y": CumSum(x: "x", reverse: "backwards", exclusive: "n > 2 && !backwards")"#;
    let mut graph = graph_with(params, &["x: F32 [3] = Range(start: 1)"], nodes, &["y"]);
    expect(&graph, 0.0, &[("y", &[6.0, 5.0, 3.0])]);
    expect(graph.set("backwards", false).unwrap(), 0.0, &[("y", &[1.0, 3.0, 6.0])]);
    expect(graph.set("n", "if(true, 3, 0)").unwrap(), 0.0, &[("y", &[0.0, 1.0, 3.0])]);
}

#[test]
fn a_param_may_still_be_named_true() {
    let graph = graph_with(r#"params: { "true": 7 },"#, &[r#"x: F32 [2] = Values(["true", "false"])"#], "", &["x"]);
    expect(&graph, 0.0, &[("x", &[7.0, 0.0])]);
}

#[test]
fn an_operand_that_may_be_a_number_takes_an_expression_unless_a_tensor_has_that_name() {
    let sections = r#"params: { "start": 1, "gain": 100 }, state: { "kept": (dtype: F32, shape: [3]) },"#;
    let nodes = r#""stored": Store(into: "kept", x: "x", axis: 0, at: "start + 1"),
                   "shifted": Add(a: "x", b: "start"), "scaled": Mul(a: "x", b: "gain"), "gain": Neg(x: "x")"#;
    let graph = graph_with(sections, &["x: F32 [1] = Fill(5)"], nodes, &["stored", "shifted", "scaled"]);
    expect(&graph, 0.0, &[("stored", &[0.0, 0.0, 5.0]), ("shifted", &[6.0]), ("scaled", &[-25.0])]);
}

#[test]
fn a_slip_in_such_an_operand_is_reported_as_what_it_most_likely_is() {
    for (operand, words) in [
        ("conv-outt", &["no tensor named", r#"did you mean "conv-out"?"#][..]),
        ("other-name", &["no tensor named", "the choices are conv-out"]),
        ("all.y", &["no tensor named"]),
        ("strat", &["no tensor named", r#"did you mean the param "start"?"#]),
        ("strat + 1", &[r#"no param named "strat""#, r#"did you mean "start"?"#]),
        ("start +", &["neither a tensor nor an expression", "ends where"]),
    ] {
        let nodes = format!(r#""y": Add(a: "conv-out", b: {operand:?})"#);
        let graph = graph_with(r#"params: { "start": 1 },"#, &["conv-out: F32 [1]"], &nodes, &["y"]);
        fails(graph.plan(&Target::portable()), ErrorKind::Invalid, words);
    }
    let graph = graph_with(r#"params: { "start": 1 },"#, &[], r#""y": Neg(x: "start")"#, &["y"]);
    fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &["that is a param"]);
}

/// A graph whose param `p` is `Metadata(of: "model", {fields})`, beside a param `two`.
fn reading(fields: &str) -> Graph {
    let sections =
        format!(r#"weights: {{ "model": "absent" }}, params: {{ "p": Metadata(of: "model", {fields}), "two": 2 }},"#);
    graph_with(&sections, &[r#"x: F32 [1] = Fill("p")"#], "", &["x"])
}

#[test]
fn a_param_comes_from_a_gguf_file_or_a_config() {
    let metadata: [(&str, u32, &[u8]); 6] = [
        ("llama.block_count", 4, &30u32.to_le_bytes()),
        ("shift", 3, &(-3i16).to_le_bytes()),
        ("eps", 6, &1e-5f32.to_le_bytes()),
        ("wide", 12, &0.1f64.to_le_bytes()),
        ("tied", 7, &[1]),
        ("name", 8, &[1, 0, 0, 0, 0, 0, 0, 0, b'a']),
    ];
    let config = r#"{ "llama": { "block_count": 30 }, "shift": -3, "eps": 1e-05, "wide": 0.1, "tied": true,
                      "name": "a", "nothing": null, "limit": Infinity }"#;
    let folder = folder_of(&[("m.gguf", gguf_with(&metadata, &[])), ("hf/config.json", config.into())]);
    scalars(&[("w", 1.0)]).save(folder.path().join("hf/model.safetensors")).unwrap();
    let graph =
        |fields: &str, path: &str| reading(fields).set_weights("model", folder.path().join(path)).unwrap().clone();
    for path in ["m.gguf", "hf"] {
        for (fields, value) in [
            (r#"key: "llama.block_count", default: 1"#, 30.0),
            (r#"key: "shift""#, -3.0),
            (r#"key: "eps""#, 1e-5),
            (r#"key: "wide""#, 0.1),
            (r#"key: ["nothing", "other", "tied", "shift"]"#, 1.0),
            (r#"key: "nothing.factor", default: "two * 4""#, 8.0),
            (r#"key: "nothing", default: false"#, 0.0),
        ] {
            assert_eq!(graph(fields, path).info().params()[0].value(), Some(value), "{fields} of {path}");
        }
        let plan = |fields| graph(fields, path).plan(&Target::portable());
        fails(plan(r#"key: "name", default: 1"#), ErrorKind::Invalid, &["expected a number, found the text 'a'"]);
        fails(plan(r#"key: "shift", default: "tow""#), ErrorKind::Invalid, &["no param named \"tow\""]);
        let absent = fails(plan(r#"key: ["a", "b"]"#), ErrorKind::Invalid, &[r#"no "a" or "b""#, path]);
        assert_eq!(absent.remedy(), Some(&Remedy::OverrideParam("p".to_owned())));
    }
    expect(&graph(r#"key: "limit""#, "hf"), 0.0, &[("x", &[f32::INFINITY])]);
}

#[test]
fn a_set_param_needs_no_file_and_weights_in_memory_give_the_default() {
    let graph = reading(r#"key: "layers", default: 4"#);
    let missing = fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &["param \"p\"", "cannot read absent"]);
    assert_eq!(missing.remedy(), Some(&Remedy::ReplaceWeights("model".to_owned())));
    expect(graph.clone().set("p", "two + 1").unwrap(), 0.0, &[("x", &[3.0])]);
    expect(graph.clone().set_weight_tensors("model", scalars(&[])).unwrap(), 0.0, &[("x", &[4.0])]);
}

#[test]
fn a_broken_config_matters_only_to_a_graph_that_reads_it() {
    let folder = folder_of(&[("config.json", "{ \"layers\": ")]);
    scalars(&[("w", 3.0)]).save(folder.path().join("model.safetensors")).unwrap();
    let mut plain = graph_with(r#"weights: { "model": "" },"#, &[], "", &["model:w"]);
    expect(plain.set_weights("model", &folder).unwrap(), 0.0, &[("model:w", &[3.0])]);
    let plan = reading(r#"key: "layers", default: 1"#).set_weights("model", &folder).unwrap().plan(&Target::portable());
    fails(plan, ErrorKind::Invalid, &["config.json", "line 1"]);
}

#[test]
fn a_split_gguf_gives_its_metadata_to_blocks_and_calls_and_its_weights_whole() {
    let part = |number: u8, more: &[(&str, u32, &[u8])], tensor: (&str, &[f32])| {
        gguf_with(&[&[("split.no", 2, &[number, 0][..]), ("split.count", 2, &[2, 0])], more].concat(), &[tensor])
    };
    let text = r#"(version: 1, weights: { "model": "m-00001-of-00002.gguf" },
        params: { "layers": Metadata(of: "model", key: "layers") },
        inputs: { "x": (dtype: F32, shape: [1], default: Fill(1)) },
        blocks: { "layer": (
            inputs: ["x"], params: { "own": Metadata(of: "model", key: "shift"), "given": 0 },
            nodes: { "h": Mul(a: "x", b: "model:blk.{i}.w"), "y": Add(a: "h", b: "own + given") }, outputs: ["y"],
        ) },
        nodes: { "y": Repeat(
            block: "layer", times: "layers", inputs: { "x": "x" }, params: { "given": Metadata(of: "model", key: "layers") },
        ) },
        outputs: ["y"])"#;
    let folder = folder_of(&[
        ("m-00001-of-00002.gguf", part(0, &[("layers", 0, &[2]), ("shift", 0, &[10])], ("blk.0.w", &[3.0]))),
        ("m-00002-of-00002.gguf", part(1, &[], ("blk.1.w", &[5.0]))),
        ("net.ron", text.into()),
    ]);
    expect(&Graph::load(folder.path().join("net.ron")).unwrap(), 0.0, &[("y", &[(3.0 + 12.0) * 5.0 + 12.0])]);
}

#[test]
fn a_malformed_metadata_param_is_refused() {
    for (param, words) in [
        (r#"Metadata(of: "modle", key: "a")"#, r#"did you mean "model"?"#),
        (r#"Metadata(of: "model")"#, "needs the field `key`"),
        (r#"Metadata(of: "model", key: [])"#, "lists no keys"),
        (r#"Metadata(of: "model", key: "a", default: "p")"#, "in a cycle"),
    ] {
        let text = format!(r#"(version: 1, weights: {{ "model": "" }}, params: {{ "p": {param} }}, outputs: [])"#);
        fails(Graph::parse(&text).and_then(|graph| graph.plan(&Target::portable())), ErrorKind::Invalid, &[words]);
    }
}

#[test]
fn text_and_arrays_come_from_metadata_and_give_each_layer_its_value() {
    let array = |kind: u8, count: u8, items: &[u8]| [&[kind, 0, 0, 0, count, 0, 0, 0, 0, 0, 0, 0], items].concat();
    let text = |letter: u8| [1, 0, 0, 0, 0, 0, 0, 0, letter];
    let metadata: [(&str, u32, &[u8]); 6] = [
        ("kind", 8, &text(b'm')),
        ("m.gains", 9, &array(0, 3, &[2, 3, 5])),
        ("m.windowed", 9, &array(7, 3, &[1, 0, 1])),
        ("m.parts", 9, &array(8, 3, &[text(b'a'), text(b'b'), text(b'a')].concat())),
        ("m.shift", 0, &[100]),
        ("m.nested", 9, &array(9, 1, &array(0, 1, &[1]))),
    ];
    let config = r#"{ "kind": "m", "m": { "gains": [2, 3, 5], "windowed": [true, false, true], "parts": ["a", "b", "a"],
                                          "shift": 100, "nested": [[1]] } }"#;
    let folder = folder_of(&[
        ("m.gguf", gguf_with(&metadata, &[("a", &[1.0]), ("b", &[10.0])])),
        ("hf/config.json", config.into()),
    ]);
    scalars(&[("a", 1.0), ("b", 10.0)]).save(folder.path().join("hf/model.safetensors")).unwrap();
    let sections = r#"weights: { "model": "" },
        params: {
            "gains": Metadata(of: "model", key: "{kind}.gains"), "windowed": Metadata(of: "model", key: "{kind}.windowed"),
            "parts": Metadata(of: "model", key: "{kind}.parts"), "shift": Metadata(of: "model", key: "{kind}.shift"),
            "kind": Metadata(of: "model", key: "kind", default: "[][0]"), "layers": "len(gains)",
        },
        blocks: { "layer": (inputs: ["x"], outputs: ["y"], nodes: {
            "h": Scale(x: "x", by: "gains[i]", plus: "if(windowed[i], shift[i], 0)"), "y": Add(a: "h", b: "model:{parts[i]}"),
        }) },"#;
    let nodes = r#""y": Repeat(block: "layer", times: "layers", inputs: { "x": "x" })"#;
    for path in ["m.gguf", "hf", "hf/model.safetensors"] {
        let path = folder.path().join(path);
        let mut graph = graph_with(sections, &[r#"x: F32 ["len(gains)"] = Values("gains")"#], nodes, &["y"]);
        let through_layers = |x: f32| ((x * 2.0 + 101.0) * 3.0 + 10.0) * 5.0 + 101.0;
        expect(graph.set_weights("model", &path).unwrap(), 0.0, &[("y", &[2.0, 3.0, 5.0].map(through_layers))]);
        let info = graph.info();
        assert_eq!(info.params()[0].data(), Some(&MetadataValue::List([2, 3, 5].map(MetadataValue::Integer).into())));
        assert_eq!((info.params()[4].data(), info.params()[4].value()), (Some(&MetadataValue::Text("m".into())), None));
        fails(
            graph.set("layers", 4).unwrap().plan(&Target::portable()),
            ErrorKind::Invalid,
            &["no item 3 in a list of 3"],
        );
        let nested = reading(r#"key: "m.nested""#).set_weights("model", &path).unwrap().plan(&Target::portable());
        fails(nested, ErrorKind::Invalid, &["m.nested", "cannot hold another list"]);
    }
}

#[test]
fn a_key_that_holds_braces_is_found_as_it_is_written() {
    let folder = folder_of(&[("m.gguf", gguf_with(&[("a{", 0, &[7]), ("{two}", 0, &[8]), ("2", 0, &[9])], &[]))]);
    for (key, value) in [("a{", 7.0), ("{two}", 8.0), ("{ two }", 9.0)] {
        let mut graph = reading(&format!("key: {key:?}"));
        expect(graph.set_weights("model", folder.path().join("m.gguf")).unwrap(), 0.0, &[("x", &[value])]);
    }
}

#[test]
fn an_attribute_takes_a_list_or_a_word_from_a_param() {
    let params = r#"params: { "n": 1, "sides": ["n + 1"], "mode": "'Edge'" },"#;
    let nodes = r#""y": Pad(x: "x", before: "sides", after: [0], mode: "mode")"#;
    let mut graph = graph_with(params, &["x: F32 [3] = Range(start: 1)"], nodes, &["y"]);
    expect(&graph, 0.0, &[("y", &[1.0, 1.0, 1.0, 2.0, 3.0])]);
    expect(graph.set("mode", "'Reflect'").unwrap().set("sides", "[n]").unwrap(), 0.0, &[("y", &[2.0, 1.0, 2.0, 3.0])]);
}

#[test]
fn going_through_a_long_text_counts_toward_the_limit_on_inlining() {
    let sections =
        format!(r#"params: {{ "long": "'{}'", "many": "[{}]" }},"#, "a".repeat(1 << 20), "long,".repeat(10_000));
    fails(graph_with(&sections, &[], "", &[]).plan(&Target::portable()), ErrorKind::Invalid, &["limit of 64 MiB"]);
}

#[test]
fn a_const_takes_a_weight_in_the_dtype_that_it_declares() {
    let consts = r#"weights: { "model": "" }, consts: {
        "one": (dtype: F32, shape: [1], data: "model:w"),
        "first": (dtype: F32, shape: [1], data: FirstOf(["model:absent", "model:w", Zeros])),
        "last": (dtype: F32, shape: [2], data: FirstOf(["model:absent", Fill(3)])),
    },"#;
    let with_weights = |consts: &str| {
        let mut graph = graph_with(consts, &[], "", &["one", "first", "last"]);
        graph.set_weight_tensors("model", scalars(&[("w", 1.001)])).unwrap().set_float(DType::BF16).unwrap().clone()
    };
    expect(&with_weights(consts), 0.0, &[("one", &[1.001]), ("first", &[1.001]), ("last", &[3.0, 3.0])]);
    let longer = with_weights(&consts.replace("[1]", "[4]"));
    fails(longer.plan(&Target::portable()), ErrorKind::Invalid, &["const \"one\"", "[4]", "[1]"]);
}

#[test]
fn an_assert_refuses_in_the_graphs_own_words_before_any_param_that_it_does_not_need() {
    let sections = r#"weights: { "model": "absent" },
        params: { "layers": Metadata(of: "model", key: "layers"), "kind": "'other'", "sizes": [1, 2.5] },
        asserts: [(that: "kind == 'own'", message: "{kind} of {sizes} is not for this graph"), (that: "layers < 3", message: "deep")],"#;
    let mut graph = graph_with(sections, &[], "", &[]);
    let refusal = fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &["kind == 'own'"]);
    assert_eq!((refusal.message(), refusal.remedy()), ("other of [1, 2.5] is not for this graph", None));
    let sly = fails(graph.set("kind", "'\u{1b}[2J'").unwrap().plan(&Target::portable()), ErrorKind::Invalid, &["[2J"]);
    assert!(!sly.to_string().contains('\u{1b}'));
    fails(graph.set("kind", "'own'").unwrap().plan(&Target::portable()), ErrorKind::Invalid, &["cannot read absent"]);
    fails(graph.set("layers", 3).unwrap().plan(&Target::portable()), ErrorKind::Invalid, &["deep"]);
    assert!(graph.set("layers", 2).unwrap().plan(&Target::portable()).is_ok());

    let slip = graph_with(r#"asserts: [(that: true, message: "{knid}")],"#, &[], "", &[]);
    fails(slip.plan(&Target::portable()), ErrorKind::Invalid, &["no param named \"knid\""]);
}

#[test]
fn a_block_checks_its_asserts_in_each_round() {
    let block =
        r#"blocks: { "b": (inputs: ["x"], asserts: [(that: "i < 2", message: "round {i}")], outputs: ["x"]) },"#;
    let graph =
        graph_with(block, &["x: F32 [1]"], r#""y": Repeat(block: "b", times: 5, inputs: { "x": "x" })"#, &["y"]);
    fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &["node \"y\": round 2"]);
}

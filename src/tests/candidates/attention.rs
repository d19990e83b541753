//! Attention in blocks, in fragments and behind a mask.

use super::*;

/// No size is a whole number of blocks.
#[test]
fn every_block_of_attention_matches_the_reference() {
    let attention = |dtype, [q, k, v]: [&str; 3], fields| {
        graph(
            &[("q", dtype, q), ("k", dtype, k), ("v", dtype, v)],
            &format!(r#""y": Attention(q: "q", k: "k", v: "v", {fields})"#),
        )
    };
    let in_fragments = |kernel: &str| kernel.contains("fragments");
    check_on_gpu(&attention("F32", ["1, 2, 70, 21", "1, 2, 150, 21", "1, 2, 150, 50"], ""), |_| true, &["registers"]);
    check_on_gpu(
        &attention("F16", ["1, 2, 70, 32", "1, 1, 150, 32", "1, 1, 150, 48"], "causal: true"),
        in_fragments,
        &["fragments"],
    );
    check_on_gpu(
        &attention("BF16", ["1, 1, 9, 80", "1, 1, 1030, 80", "1, 1, 1030, 16"], ""),
        in_fragments,
        &["fragments, split"],
    );
}

/// The keys end within a slice, and those past the queries hold NaN. The second cache is long enough to be split.
#[test]
fn decoding_in_fragments_matches_the_reference() {
    for (dtype, [q, k, v], keys, seen) in [
        ("F16", ["1, 3, 2, 128", "1, 1, 200, 128", "1, 1, 200, 64"], 200, 151),
        ("BF16", ["1, 3, 1, 64", "1, 1, 900, 64", "1, 1, 900, 128"], 900, 830),
    ] {
        let at = seen - if dtype == "F16" { 2 } else { 1 };
        let nodes = format!(
            r#""is_seen": Lt(a: "places", b: {seen}), "values": Where(cond: "is_seen", a: "v", b: NaN),
            "y": Attention(q: "q", k: "k", v: "values", sinks: "sinks", causal: true, at: {at})"#
        );
        let consts = format!(r#"consts: {{ "places": (dtype: I32, shape: [{keys}, 1], data: Range()) }}, nodes:"#);
        let text = graph(&[("q", dtype, q), ("k", dtype, k), ("v", dtype, v), ("sinks", "F32", "3")], &nodes);
        check_on_gpu(&text.replace("nodes:", &consts), |kernel| kernel.contains("heads in fragments"), &["fragments"]);
    }
}

/// Checks one block of each tier, on a device so small that the mask is worth scanning.
fn check_with_spans(text: &str) {
    let device = Device::open().unwrap();
    let caps = Caps { compute_units: 1, ..caps(&device, true) };
    let plan = Graph::parse(text).unwrap().plan(&Target::new(caps.clone())).unwrap();
    assert!(plan.steps().iter().any(|step| step.kernel() == "attention_spans"), "{plan}");
    let mut tiers = BTreeSet::new();
    let is_new_tier = |kernel: &str| kernel.split_once(" in ").is_some_and(|(_, tier)| tiers.insert(tier.to_owned()));
    assert!(!check(&device, caps, text, is_new_tier).is_empty());
}

/// The queries from 130 on see no key at all, and the last of a band is in a block of its own.
#[test]
fn attention_skips_the_blocks_that_a_mask_hides() {
    for (hidden, fields) in [("-inf", ""), ("-inf", "causal: true, at: 600"), ("-3e38", "")] {
        let inputs = [("q", "F16", "1, 4, 140, 16"), ("k", "F16", "1, 1, 1030, 16"), ("bias", "F32", "140, 1030")];
        let nodes = format!(
            r#""apart": Sub(a: "keys", b: "centres"), "far": Abs(x: "apart"), "near": Lt(a: "far", b: 34),
            "mask": Where(cond: "near", a: "bias", b: {hidden}), "y": Attention(q: "q", k: "k", v: "k", mask: "mask", {fields})"#
        );
        let consts = r#"consts: { "keys": (dtype: I32, shape: [1030], data: Range()),
            "centres": (dtype: I32, shape: [140, 1], data: Range(start: 543, step: 4)) }, nodes:"#;
        let text = graph(&inputs, &nodes).replace("nodes:", consts);
        check_with_spans(&text);
    }
}

/// The first mask is clear within a band, and the second has a hole in that. Scores rise along the keys, by steps and by leaps.
#[test]
fn attention_reads_a_mask_only_where_it_changes_a_score() {
    for (hole, slope) in [(-1, 0.01), (200, 0.3)] {
        let nodes = format!(
            r#""apart": Sub(a: "keys", b: "centres"), "far": Abs(x: "apart"), "near": Lt(a: "far", b: 150),
            "band": Where(cond: "near", a: 0.0, b: -inf), "is_hole": Eq(a: "keys", b: {hole}),
            "mask": Where(cond: "is_hole", a: 9.0, b: "band"), "column": Reshape(x: "keys", shape: [-1, 1]),
            "ramp": Scale(x: "column", by: {slope}, dtype: F16), "rising": Add(a: "k", b: "ramp"),
            "y": Attention(q: "q", k: "rising", v: "k", mask: "mask")"#
        );
        let consts = r#"consts: { "keys": (dtype: I32, shape: [420], data: Range()),
            "centres": (dtype: I32, shape: [40, 1], data: Range(start: 180)) }, nodes:"#;
        let text =
            graph(&[("q", "F16", "1, 4, 40, 16"), ("k", "F16", "1, 1, 420, 16")], &nodes).replace("nodes:", consts);
        check_with_spans(&text);
    }
}

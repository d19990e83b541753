//! Input past a stated limit is refused by that limit's name, before the work or memory that it asks for.

use graphrun::{ErrorKind, Graph, Plan, Result, Target, Tensors};
use zip::CompressionMethod;

use crate::samples::{gguf, npy, read, zip};
use crate::support::{fails, graph, graph_with};

fn plan(sections: &str, node: &str) -> Result<Plan> {
    let inputs = r#"inputs: { "x": (dtype: F32, shape: [1]) }"#;
    Graph::parse(&format!(r#"(version: 1, {inputs}, {sections} nodes: {{ "y": {node} }}, outputs: ["y"])"#))?
        .plan(&Target::portable())
}

/// Blocks `b0` to `b{depth}`, of which each calls the one before `calls` times. `b0` holds `leaf`.
fn tower(depth: usize, calls: usize, leaf: &str) -> Result<Plan> {
    let block =
        |level: usize, node: &str| format!(r#""b{level}": (inputs: ["x"], nodes: {{ "y": {node} }}, outputs: ["y"]),"#);
    let call = |level: usize| format!(r#"Repeat(block: "b{level}", times: {calls}, inputs: {{ "x": "x" }})"#);
    let blocks: String = (1..=depth).map(|level| block(level, &call(level - 1))).collect();
    plan(&format!("blocks: {{ {} {blocks} }},", block(0, leaf)), &call(depth))
}

#[test]
fn the_size_of_a_graph_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "(version: 1").unwrap();
    file.as_file().set_len(20 << 20).unwrap();
    fails(Graph::load(&file), ErrorKind::Invalid, &["limit of 16.0 MiB"]);
    fails(Graph::parse(&" ".repeat(17 << 20)), ErrorKind::Invalid, &["limit of 16.0 MiB"]);
}

#[test]
fn items_in_a_graph_file() {
    fails(plan("", &format!("[{}]", "a,".repeat(8_000_000))), ErrorKind::Invalid, &["limit of 1100000 fields"]);
}

#[test]
fn nesting() {
    for open in ["[", "(", "(a: ", "{\"a\": ", "Some(", "A("] {
        fails(plan("", &open.repeat(100_000)), ErrorKind::Invalid, &["limit of 32"]);
    }
    for open in ["(", "-", "sqrt("] {
        fails(
            plan("", &format!(r#"Scale(x: "x", by: "{}1")"#, open.repeat(100_000))),
            ErrorKind::Invalid,
            &["limit of 32"],
        );
    }
    let neg = r#"Neg(x: "x")"#;
    assert_eq!(tower(30, 1, neg).unwrap().steps().len(), 1);
    fails(tower(1000, 1, neg), ErrorKind::Invalid, &["limit of 32"]);
}

#[test]
fn nodes_and_work_after_inlining() {
    let neg = r#"Neg(x: "x")"#;
    fails(tower(0, 1 << 40, neg), ErrorKind::Invalid, &["limit of 250000 nodes"]);
    fails(tower(9, 10, neg), ErrorKind::Invalid, &["limit of 250000 nodes"]);
    let costly = format!(r#"Scale(x: "x", by: "{}1")"#, "1+".repeat(10_000));
    fails(tower(0, 100_000, &costly), ErrorKind::Invalid, &["limit of 64 MiB"]);
}

#[test]
fn long_chains_need_no_deep_stack() {
    let params: String = (0..20_000).map(|index| format!(r#""p{index}": "p{} + 1","#, index + 1)).collect();
    assert!(plan(&format!(r#"params: {{ {params} "p20000": 0 }},"#), r#"Scale(x: "x", by: "p0")"#).is_ok());
    assert_eq!(tower(0, 10_000, r#"Softmax(x: "x")"#).unwrap().steps().len(), 10_000);
    assert_eq!(tower(0, 10_000, r#"Reshape(x: "x", shape: [1])"#).unwrap().steps().len(), 0);
}

#[test]
fn names_ranks_and_sizes() {
    let portable = Target::portable();
    fails(
        plan(&format!(r#"params: {{ "{}": 1 }},"#, "n".repeat(2000)), r#"Neg(x: "x")"#),
        ErrorKind::Invalid,
        &["1024"],
    );
    fails(plan("", r#"Reshape(x: "x", shape: [1, 1, 1, 1, 1, 1, 1, 1, 1])"#), ErrorKind::Invalid, &["8"]);
    for shape in ["[4294967296, 4294967296]", "[1e18]", "[-1]", "[NaN]", "[inf]", "[0, 1e15, 1e15]"] {
        fails(graph(&[&format!("x: F32 {shape}")], "", &["x"]).plan(&portable), ErrorKind::Invalid, &["\"x\""]);
    }
    let huge = graph_with(r#"consts: { "c": (dtype: F32, shape: [1e13], data: Fill(1)) },"#, &[], "", &["c"]);
    fails(huge.plan(&portable), ErrorKind::Unsupported, &["limit for one tensor"]);
    fails(huge.reference(&Tensors::new()), ErrorKind::Unsupported, &[]);
}

#[test]
fn counts_in_a_header() {
    for (at, what) in [(8, "tensors"), (16, "metadata keys"), (24, "bytes in a name")] {
        let mut file = gguf(32);
        file[at..at + 8].copy_from_slice(&(1u64 << 60).to_le_bytes());
        fails(read(&file), ErrorKind::Invalid, &[what, "above the limit"]);
    }
    fails(read(&[&(1u64 << 31).to_le_bytes()[..], b"{}"].concat()), ErrorKind::Invalid, &["limit of 32.0 MiB"]);

    let hollow = npy("<f4", "False", "(1000000000,)", &[0; 64]);
    fails(read(&hollow), ErrorKind::Invalid, &["truncated"]);
    fails(read(&zip("x.npy", &hollow, CompressionMethod::Deflated)), ErrorKind::Invalid, &["truncated"]);
    for shape in ["(4294967296, 4294967296, 4294967296)", "(0x100000000, 0x100000000, 2)", &"(".repeat(4000)] {
        fails(read(&npy("<f4", "False", shape, &[])), ErrorKind::Invalid, &[]);
    }
}

#[test]
fn an_npy_shape_is_checked_however_it_is_spelt() {
    let binary = format!("0b{}", "1".repeat(48));
    for size in ["0xffffffffffff", "0o7777777777777777", &binary, "999_999_999_999"] {
        fails(read(&npy("<f4", "False", &format!("({size}, {size})"), &[])), ErrorKind::Invalid, &["too large"]);
    }
    for key in ["shape", "\\x73hape"] {
        let repeated = format!("(1,), '{key}': (281474976710655, 281474976710655)");
        fails(read(&npy("<f4", "False", &repeated, &[])), ErrorKind::Invalid, &["too large"]);
    }
}

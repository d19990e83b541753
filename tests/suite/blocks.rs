//! The names and params that calls see.

use graphrun::{ErrorKind, Target};

use crate::support::{expect, fails, graph_with};

#[test]
fn a_dotted_name_cannot_stand_for_two_tensors() {
    let blocks = r#"blocks: { "b": (
        inputs: ["x"], consts: { "c": (dtype: F32, shape: [1], data: Zeros) }, state: { "s": (dtype: F32, shape: [1]) },
        nodes: { "y": Neg(x: "x") }, outputs: ["y"],
    ) },"#;
    let call = r#""a": Call(block: "b", inputs: { "x": "x" })"#;
    let repeat = r#""a": Repeat(block: "b", times: 2, inputs: { "x": "x" })"#;
    for (section, name, data, nodes) in [
        ("state", "a.s", "", call),
        ("state", "a[1].s", "", repeat),
        ("consts", "a.c", ", data: Zeros", call),
        ("consts", "a.y", ", data: Zeros", repeat),
    ] {
        let sections = format!("{blocks} {section}: {{ {name:?}: (dtype: F32, shape: [1]{data}) }},");
        let graph = graph_with(&sections, &["x: F32 [1]"], nodes, &["a"]);
        fails(graph.plan(&Target::portable()), ErrorKind::Invalid, &[name, "another tensor"]);
    }
    let shadowed = graph_with(blocks, &["x: F32 [1]", "a.y: F32 [1]"], call, &["a.y"]);
    fails(shadowed.plan(&Target::portable()), ErrorKind::Invalid, &["a.y", "another tensor"]);

    let reads_its_namesake = r#""a": Call(block: "b", inputs: { "x": "a.x" })"#;
    expect(&graph_with(blocks, &["a.x: F32 [1] = Fill(2)"], reads_its_namesake, &["a"]), 0.0, &[("a", &[-2.0])]);
}

#[test]
fn the_innermost_i_wins() {
    let repeat =
        |block: &str, more: &str| format!(r#"Repeat(block: {block:?}, times: 3, inputs: {{ "x": "x" }}{more})"#);
    let call = r#"Call(block: "outer", inputs: { "x": "x" })"#.to_owned();
    let with = |values: [Option<i32>; 3], node: &str| {
        let [graph, outer, add] = values.map(|value| value.map_or(String::new(), |value| format!(r#""i": {value}"#)));
        let sections = format!(
            r#"params: {{ {graph} }}, blocks: {{
                "add": (inputs: ["x"], params: {{ {add} }}, nodes: {{ "y": Scale(x: "x", plus: "i") }}, outputs: ["y"]),
                "outer": (inputs: ["x"], params: {{ {outer} }},
                          nodes: {{ "y": Call(block: "add", inputs: {{ "x": "x" }}) }}, outputs: ["y"]),
            }},"#
        );
        graph_with(&sections, &["x: F32 [1] = Zeros"], &format!(r#""y": {node}"#), &["y"])
    };
    // The `i` of the graph, of "outer" and of "add", then the node, and the sum of every `i` that "add" sees.
    for (values, node, sum) in [
        ([None, None, Some(10)], repeat("add", ""), 3.0),
        ([None, None, Some(10)], repeat("add", r#", params: { "i": "2 * i" }"#), 6.0),
        ([Some(100), None, None], repeat("outer", ""), 3.0),
        ([None, Some(20), None], repeat("outer", ""), 3.0),
        ([None, None, Some(10)], repeat("outer", ""), 30.0),
        ([Some(100), Some(20), None], call.clone(), 100.0),
    ] {
        println!("{values:?}, {node}");
        expect(&with(values, &node), 0.0, &[("y", &[sum])]);
    }
    fails(with([None, Some(20), None], &call).plan(&Target::portable()), ErrorKind::Invalid, &["no param named \"i\""]);
}

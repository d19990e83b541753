//! What `--check` lets pass.

use graphrun::{Tensor, Tensors};

use crate::support::graph;

#[test]
fn a_few_integers_may_be_wrong_only_where_they_come_from_inexact_values() {
    for (node, may_jump) in [
        (r#"Gt(a: "x", b: 0)"#, false),
        (r#"Lt(a: 3, b: "n")"#, false),
        (r#"ArgMax(x: "x")"#, false),
        (r#"Cpy(x: "x", dtype: I32)"#, false),
        (r#"Amax(x: "x", axes: [1], dtype: I32)"#, false),
        (r#"Add(a: 3, b: "n")"#, false),
        (r#"Gt(a: "inexact", b: 1)"#, true),
        (r#"ArgMax(x: "inexact")"#, true),
        (r#"Cpy(x: "inexact", dtype: I32)"#, true),
        (r#"Exp(x: "x", dtype: I32)"#, true),
        (r#"Div(a: "n", b: 3, dtype: I32)"#, true),
    ] {
        let inputs = ["x: F32 [100, 2] = Normal(seed: 1)", "n: I32 [100] = Range()"];
        let graph = graph(&inputs, &format!(r#""inexact": Exp(x: "x"), "y": {node}"#), &["y"]);
        let reference = graph.reference(&Tensors::new()).unwrap();
        let right = &reference.outputs()["y"];
        let mut bytes = right.bytes().to_vec();
        bytes[0] ^= 1;
        let results = Tensors::new().with("y", Tensor::new(right.dtype(), right.shape(), bytes).unwrap());
        assert_eq!(reference.compare(&results)[0].passes(), may_jump, "{node}");
    }
}

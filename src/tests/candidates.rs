//! Kernels that only a large problem or a tuner would choose, on problems that are small enough to check.

use crate::target::Caps;
use crate::{Device, Graph, Session, Target, Tensors};

/// No size is a whole number of blocks.
const ATTENTION: &str = r#"Graph(
    version: 1,
    inputs: {
        "q": (dtype: F32, shape: [1, 2, 70, 21], default: Normal(seed: 1)),
        "k": (dtype: F32, shape: [1, 2, 150, 21], default: Normal(seed: 2)),
        "v": (dtype: F32, shape: [1, 2, 150, 50], default: Normal(seed: 3)),
    },
    nodes: { "y": Attention(q: "q", k: "k", v: "v") },
    outputs: ["y"],
)"#;

#[test]
fn every_block_of_f32_attention_matches_the_reference() {
    let (device, graph) = (Device::open().unwrap(), Graph::parse(ATTENTION).unwrap());
    let (plan, caps) = (graph.plan(&device.target()).unwrap(), device.target().caps);
    let problem = &plan.steps()[0].chosen.as_ref().unwrap().problem;
    let candidates = problem.candidates(&caps);
    assert!(candidates.len() > 1);
    for choice in candidates {
        let choices = [(problem.to_string(), choice.to_string())].into();
        let mut session =
            Session::with_target(&device, &graph, &Target::new(Caps { choices, ..caps.clone() })).unwrap();
        let verdicts = session.check(&Tensors::new()).unwrap();
        assert!(verdicts[0].passes(), "{choice}: {}", verdicts[0]);
        assert_eq!(session.plan(&Tensors::new()).unwrap().steps()[0].chosen.as_ref().unwrap().choice, choice);
    }
}

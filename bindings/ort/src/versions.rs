//! What the older releases of ORT get wrong with a plugin's groups.

use std::sync::OnceLock;

static VERSION: OnceLock<[u32; 3]> = OnceLock::new();

/// From a text such as `1.24.1`.
pub fn set(text: &str) {
    let mut numbers = text.split('.').map(|number| number.parse().unwrap_or(0));
    VERSION.get_or_init(|| std::array::from_fn(|_| numbers.next().unwrap_or(0)));
}

fn is_before(first_mended: [u32; 3]) -> bool {
    VERSION.get().is_some_and(|version| *version < first_mended)
}

/// Whether a group gets only its nodes' own inputs, and not what their subgraphs read from outside it.
pub fn drops_captures() -> bool {
    is_before([1, 27, 0])
}

/// Whether each graph that is offered has its groups numbered from 0, so that those of two graphs would clash.
pub fn repeats_names() -> bool {
    is_before([1, 24, 4])
}

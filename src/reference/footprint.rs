//! Refusing, from its shapes alone, a graph that the reference has no room for.

use crate::error::{Result, unsupported};
use crate::ir::{Ir, Node};
use crate::{host, text};

/// A value in f64 and, unless it is exact, its error.
fn array_bytes(node: &Node) -> u64 {
    node.layout.len().current() as u64 * if node.is_computed() { 16 } else { 8 }
}

/// The most that a walk over `ir` holds at once, beside the outputs that are kept for it.
fn peak_bytes(ir: &Ir) -> u64 {
    let mut unread: Vec<usize> = ir.nodes().map(|(id, _)| ir.readers(id).count()).collect();
    let (mut live, mut peak) = (0u64, 0);
    for (id, node) in ir.nodes() {
        // An op may rearrange its largest operand, and its result is made once more as it is converted.
        let rearranged = node.inputs.iter().map(|input| array_bytes(&ir[input.1])).max().unwrap_or(0);
        peak = peak.max(live.saturating_add(2 * (rearranged + array_bytes(node))));
        if unread[id.index()] > 0 {
            live = live.saturating_add(array_bytes(node));
        }
        for &(_, input) in &node.inputs {
            unread[input.index()] -= 1;
            if unread[input.index()] == 0 {
                live = live.saturating_sub(array_bytes(&ir[input]));
            }
        }
    }
    ir.outputs.iter().map(|output| ir[output.1].bytes()).fold(peak, u64::saturating_add)
}

pub fn check_room(ir: &Ir) -> Result<()> {
    let needed = peak_bytes(ir);
    if host::can_spare(needed) {
        return Ok(());
    }
    let error = unsupported!("the CPU reference needs {} of memory, which the host cannot spare", text::bytes(needed));
    let error = error.help("check the graph on smaller inputs");
    let Some((_, node)) = ir.nodes().max_by_key(|(_, node)| node.layout.len().current()) else { return Err(error) };
    let largest = format!("the largest tensor is {:?}: {} {:?}", node.name, node.dtype, node.shape());
    Err(node.origin.locate(error).note(largest))
}

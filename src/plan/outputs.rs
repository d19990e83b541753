//! Makes every output row-major, as the host reads it.

use crate::ir::{Ir, Rule};

pub fn make_row_major(ir: &mut Ir) {
    for index in 0..ir.outputs.len() {
        let id = ir.outputs[index].1;
        if !ir[id].layout.is_contiguous() {
            ir.outputs[index].1 = ir.insert_copy(id, ir[id].dtype, Rule::Output, "an output is row-major");
        }
    }
}

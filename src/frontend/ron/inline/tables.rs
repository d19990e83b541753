//! A `Gather` of rows from a weight that is too large for a kernel to index, as one from each part of it.

use std::sync::Arc;

use super::{Inliner, Scope};
use crate::error::Result;
use crate::frontend::ron::node::OpDecl;
use crate::frontend::ron::weight::Weight;
use crate::ir::{Call, NodeId, Origin};
use crate::limits;
use crate::ops::{Attribute, Role};
use crate::size::Size;
use crate::tensor::Tensor;

/// In any dtype, a part fits the largest buffer of every device.
const PART_ELEMENTS: usize = 1 << 28;

/// Such a weight, with its full name.
pub struct Table(String, Tensor);

/// The table that `call`, which is of `op`, reads, if that is what it does.
pub fn large_table(op: &OpDecl, call: &Call, scope: &Scope) -> Result<Option<Table>> {
    let is_of_rows =
        |(name, value, _): &(&str, Attribute, _)| *name != "axis" || matches!(value, Attribute::Number(0.0));
    if op.definition.name != "Gather" || !call.attributes.iter().all(is_of_rows) {
        return Ok(None);
    }
    let x = op.operands[0].1.chosen(|condition| scope.params.holds(condition))?;
    let Some(name) = x.name().filter(|name| name.is_weight() && x.preferred.is_empty()) else { return Ok(None) };
    let weight = Weight::find(name, scope.params, scope.sources, scope.prefix.as_ref())?;
    let tensor = weight.read()?;
    let is_large = tensor.len() > limits::RUN_ELEMENTS && tensor.len() / tensor.shape()[0] <= PART_ELEMENTS;
    Ok(is_large.then(|| Table(weight.full_name(), tensor)))
}

impl Inliner<'_> {
    /// Each part is read at the nearest of its own rows. The outer ends stay open, so that a bad index still fails the run.
    pub(super) fn gather_by_parts(
        &mut self,
        name: &str,
        origin: &Arc<Origin>,
        call: &Call,
        table: &Table,
    ) -> Result<NodeId> {
        let (Table(table_name, table), mut indices) = (table, call.operands[1].1);
        let (rows, part_rows) = (table.shape()[0], PART_ELEMENTS / (table.len() / table.shape()[0]));
        let mut nodes = Nodes { inliner: self, name, origin, count: 0 };
        let is_set = |value: &Attribute| !matches!(value, Attribute::Bool(false) | Attribute::Number(0.0));
        if call.attributes.iter().any(|(name, value, _)| *name == "negative" && is_set(value)) {
            let (is_negative, wrapped) =
                (nodes.with_number("Lt", indices, 0)?, nodes.with_number("Add", indices, rows)?);
            indices = nodes.add(Call::of("Where", [("cond", is_negative), ("a", wrapped), ("b", indices)]))?;
        }
        let by_row = [nodes.inliner.builder.ir()[indices].shape(), &vec![Size::ONE; table.shape().len() - 1]].concat();
        let by_row = nodes.add(Call::of("Reshape", [("x", indices)]).with("shape", Attribute::of_sizes(by_row)))?;

        let mut result = None;
        for first in (0..rows).step_by(part_rows) {
            let (end, mut own) = (rows.min(first + part_rows), indices);
            if end < rows {
                own = nodes.with_number("Min", own, end - 1)?;
            }
            if first > 0 {
                own = nodes.with_number("Max", own, first)?;
                own = nodes.with_number("Sub", own, first)?;
            }
            let part =
                nodes.inliner.builder.weight(&format!("{table_name}[{first}..]"), origin, table.rows(first..end)?)?;
            let mut rows =
                nodes.add(Call { dtype: call.dtype, ..Call::of("Gather", [("x", part), ("indices", own)]) })?;
            if let Some(earlier) = result {
                let is_here = nodes.with_number("Ge", by_row, first)?;
                rows = nodes.add(Call::of("Where", [("cond", is_here), ("a", rows), ("b", earlier)]))?;
            }
            result = Some(rows);
        }
        Ok(self.builder.node(name, origin, Call::of("Cpy", result.map(|result| ("x", result))))?[0])
    }
}

/// Adds nodes that are named after one.
struct Nodes<'a, 'b> {
    inliner: &'a mut Inliner<'b>,
    name: &'a str,
    origin: &'a Arc<Origin>,
    count: usize,
}

impl Nodes<'_, '_> {
    fn add(&mut self, call: Call) -> Result<NodeId> {
        self.count += 1;
        Ok(self.inliner.builder.node(&format!("{}:{}", self.name, self.count), self.origin, call)?[0])
    }

    fn with_number(&mut self, op: &str, a: NodeId, b: usize) -> Result<NodeId> {
        let operands: [(Role, NodeId); 2] = [("a", a), ("b", self.inliner.builder.number(self.origin, b as f64)?)];
        self.add(Call::of(op, operands))
    }
}

//! A model's arithmetic on shapes, done on sizes so that the results keep their formulas.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::known::MAX_EAGERLY_FOLDED;
use super::{Importer, Value};
use crate::error::Result;
use crate::ir::Node;
use crate::ops::elementwise::{Binary, Map, Unary};
use crate::ops::reduce::Reduction;
use crate::ops::scatter::Combine;
use crate::ops::{MAX_EXACT, Op, Work};
use crate::reference::rearranged;
use crate::size::{Shape, Size};
use crate::tensor::{DType, Layout};

impl Importer<'_, '_> {
    /// `value` as a list of sizes or of numbers, if it is made of a few of those.
    pub fn folded_sizes(&mut self, value: Value) -> Result<Value> {
        let node = &self.builder.ir()[value];
        if !node.inputs.iter().all(|input| self.sizes.contains_key(&input.1) || self.is_at_hand(input.1)) {
            return Ok(value);
        }
        match self.as_sizes(value)? {
            Some(sizes) => self.of_sizes(self.dtype(value), &self.shape(value), &sizes),
            None => Ok(value),
        }
    }

    /// The elements of `value`, which must need no further wait, if they are a few whole numbers that have formulas.
    pub fn as_sizes(&mut self, value: Value) -> Result<Option<Arc<[Size]>>> {
        let (mut needed, mut open) = (BTreeSet::new(), vec![value]);
        while let Some(id) = open.pop() {
            let node = &self.builder.ir()[id];
            if self.sizes.contains_key(&id) || !needed.insert(id) {
                continue;
            }
            if !node.layout.len().known().is_some_and(|len| (1..=MAX_EAGERLY_FOLDED).contains(&len)) {
                return Ok(None);
            }
            if !node.is_constant && !self.known.has(id) {
                open.extend(node.inputs.iter().map(|input| input.1));
            }
        }
        for id in needed {
            let Some(sizes) = self.work_out(id)? else { return Ok(None) };
            self.sizes.insert(id, sizes.into());
        }
        Ok(self.sizes.get(&value).cloned())
    }

    fn work_out(&mut self, id: Value) -> Result<Option<Vec<Size>>> {
        let ir = self.builder.ir();
        let node = &ir[id];
        if node.is_constant || self.known.has(id) {
            // Exporters write the largest integer for the end of an axis.
            let is_exact =
                |number: f64| number.abs() < MAX_EXACT || (node.dtype == DType::I64 && number.abs() >= i64::MAX as f64);
            let whole =
                |&number: &f64| (number.fract() == 0.0 && is_exact(number)).then(|| Size::signed(number as i64));
            return Ok(self.known.evaluate(ir, id)?.iter().map(whole).collect());
        }
        if node.has_sizes {
            return Ok(None);
        }
        let operands = Vec::from_iter(node.inputs.iter().map(|input| &self.sizes[&input.1][..]));
        let sizes = match &node.work {
            Work::View(_) | Work::Compute(Op::Concat(_) | Op::Gather(_)) => return self.moved(id, &operands),
            Work::Compute(Op::Scatter(scatter)) if scatter.combine == Combine::Replace => {
                return self.moved(id, &operands);
            }
            Work::Compute(Op::Map(map)) => self.mapped(node, map, &operands),
            Work::Compute(Op::Reduce(reduce)) if node.layout.len() == 1 => {
                reduced(reduce.reduction, operands[0]).map(|size| vec![size])
            }
            _ => None,
        };
        Ok(sizes.and_then(|sizes| sizes.into_iter().map(|size| held_by(node.dtype, size)).collect()))
    }

    /// For an op that only moves elements. The reference moves their places among all the operands.
    fn moved(&self, id: Value, operands: &[&[Size]]) -> Result<Option<Vec<Size>>> {
        let (ir, mut all, mut places) = (self.builder.ir(), Vec::new(), Vec::new());
        for (&(role, input), &sizes) in ir[id].inputs.iter().zip(operands) {
            if role == "indices" && sizes.has_only_numbers() {
                places.push(sizes.iter().map(|index| index.current_signed() as f64).collect());
            } else if role != "indices" && ir[input].dtype == ir[id].dtype {
                places.push((all.len()..all.len() + sizes.len()).map(|place| place as f64).collect());
                all.extend(sizes);
            } else {
                return Ok(None);
            }
        }
        Ok(Some(rearranged(ir, id, places)?.into_iter().map(|place| all[place as usize]).collect()))
    }

    fn mapped(&self, node: &Node, map: &Map, operands: &[&[Size]]) -> Option<Vec<Size>> {
        let spread = |(input, sizes): (&(_, Value), &&[Size])| {
            let places = Layout::row_major(&self.shape(input.1)).broadcast(node.shape()).offsets();
            Vec::from_iter(places.map(|place| sizes[place]))
        };
        let operands = Vec::from_iter(node.inputs.iter().zip(operands).map(spread));
        let element = |index: usize| {
            let operand = |place: usize| operands[place][index];
            match *map {
                Map::Cpy(_) | Map::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc, _) => {
                    Some(operand(0))
                }
                Map::Unary(Unary::Neg, _) => Some(-operand(0)),
                Map::Unary(Unary::Abs, _) => Some(operand(0).max(-operand(0))),
                Map::Unary(Unary::Relu, _) => Some(operand(0).max(0)),
                Map::Unary(Unary::Not, _) => Some(truth(operand(0) == 0)),
                Map::Unary(Unary::Clamp { min, max }, _) => clamped(operand(0), min, max),
                Map::Binary(function, _) => binary(function, operand(0), operand(1)),
                Map::Where(_) => Some(if operand(0) != 0 { operand(1) } else { operand(2) }),
                _ => None,
            }
        };
        (0..node.layout.len().pinned()).map(element).collect()
    }
}

fn truth(truth: bool) -> Size {
    usize::from(truth).into()
}

/// `size` as an element of `dtype`, if that always holds it exactly.
fn held_by(dtype: DType, size: Size) -> Option<Size> {
    let limit = match dtype {
        DType::Bool => return Some(truth(size != 0)),
        DType::I64 | DType::F64 => MAX_EXACT as usize,
        DType::I32 => 1 << 31,
        DType::F32 => 1 << f32::MANTISSA_DIGITS,
        _ => return None,
    };
    size.is_within(limit).then_some(size)
}

fn clamped(size: Size, min: Option<f64>, max: Option<f64>) -> Option<Size> {
    let whole = |bound: f64| (bound.fract() == 0.0).then(|| Size::signed(bound as i64));
    let raised = min.map_or(Some(size), |min| Some(size.max(whole(min)?)))?;
    max.map_or(Some(raised), |max| Some(raised.min(whole(max)?)))
}

fn binary(function: Binary, a: Size, b: Size) -> Option<Size> {
    Some(match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div if b > 0 && a.is_always_multiple_of(b) => a / b,
        Binary::FloorDiv if b > 0 => a / b,
        Binary::TruncDiv if b > 0 && a >= 0 => a / b,
        Binary::Mod if b > 0 => a % b,
        Binary::Fmod if b > 0 && a >= 0 => a % b,
        Binary::Max => a.max(b),
        Binary::Min => a.min(b),
        Binary::Eq => truth(a == b),
        Binary::Ne => truth(a != b),
        Binary::Lt => truth(a < b),
        Binary::Le => truth(a <= b),
        Binary::Gt => truth(a > b),
        Binary::Ge => truth(a >= b),
        Binary::And => truth(a != 0 && b != 0),
        Binary::Or => truth(a != 0 || b != 0),
        _ => return None,
    })
}

fn reduced(reduction: Reduction, sizes: &[Size]) -> Option<Size> {
    match reduction {
        Reduction::Sum => Some(sizes.iter().sum()),
        Reduction::Product => Some(sizes.product()),
        Reduction::Max => sizes.iter().copied().reduce(Size::max),
        Reduction::Min => sizes.iter().copied().reduce(Size::min),
        _ => None,
    }
}

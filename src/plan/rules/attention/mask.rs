//! Makes attention's one mask from all that a graph adds to its scores, or hides them with.

use crate::ir::{Inputs, Kind, Node, NodeId, Rule};
use crate::kernel::Scalar;
use crate::ops::elementwise::{Binary, Map, Unary};
use crate::ops::view::View;
use crate::plan::rules::patch::Writer;
use crate::size::{Shape, Size};
use crate::tensor::DType;

/// Adding a score below 10²² to this or less leaves it as it is in f32, so adding it is the same as choosing it.
const MAX_ABSORBING_SCORE: f64 = -1e30;

pub struct Mask {
    pub source: NodeId,
    pub effect: Effect,
    /// The leading axes that the scores have where it meets them.
    pub leading: Vec<Size>,
}

#[derive(Clone, Copy)]
pub enum Effect {
    /// A bias, which is multiplied by this first.
    Adds { factor: f64 },
    /// A condition, which gives the keys that it hides this score.
    Hides { hides_where_true: bool, score: f64 },
}

impl Mask {
    /// Follows a scale that is applied to the masked scores.
    pub fn scale(&mut self, by: f64) {
        match &mut self.effect {
            Effect::Adds { factor: value } | Effect::Hides { score: value, .. } => *value *= by,
        }
    }

    /// Its source with four axes, which broadcast to [batch, heads, queries, keys].
    fn by_head(&self, writer: &mut Writer, [batch, heads]: [Size; 2]) -> NodeId {
        let (source, rank) = (writer.renamed(self.source), self.leading.len());
        let mut shape = writer.new[source].shape().to_vec();
        shape.splice(0..0, vec![Size::ONE; rank + 2 - shape.len()]);

        // The axes that make up the batch, and those that make up the heads. Each set is expanded if it varies at all.
        let split = (0..=rank).find(|&split| self.leading[..split].product().is_always(batch));
        let sets = split.map_or([0..rank, 0..rank], |split| [0..split, split..rank]);
        let mut sizes = [Size::ONE, Size::ONE, shape[rank], shape[rank + 1]];
        for (index, set) in sets.into_iter().enumerate() {
            if shape[set.clone()].iter().any(|size| !size.is_always(1)) {
                shape[set.clone()].copy_from_slice(&self.leading[set]);
                sizes[index] = [batch, heads][index];
            }
        }
        let expanded = writer.new.shaped(source, View::Expand, &shape);
        writer.new.shaped(expanded, View::Reshape, &sizes)
    }

    /// As floats to add.
    fn as_bias(&self, writer: &mut Writer, heads: [Size; 2]) -> NodeId {
        let source = self.by_head(writer, heads);
        match self.effect {
            Effect::Adds { factor: 1.0 } => source,
            Effect::Adds { factor } => {
                let scale = Map::Unary(Unary::Scale { by: factor, plus: 0.0 }, Scalar::Float);
                apply(writer, "Scale", scale, DType::F32, vec![("x", source)])
            }
            Effect::Hides { hides_where_true, score } => {
                let zero = number(writer, 0.0);
                hide(writer, source, hides_where_true, score, zero)
            }
        }
    }
}

/// The finite score of a hidden key, where the mask is one condition. Fails if `masks` cannot be made one.
pub fn hidden_score(masks: &[Mask]) -> Result<Option<f64>, String> {
    let hidden = |mask: &Mask| if let Effect::Hides { score, .. } = mask.effect { Some(score) } else { None };
    if let [mask] = masks {
        return Ok(hidden(mask).filter(|&score| (score as f32).is_finite()));
    }
    if let Some(score) = masks.iter().filter_map(hidden).find(|&score| score > MAX_ABSORBING_SCORE) {
        let fault = format!("one sets scores to {score:e}, which is above {MAX_ABSORBING_SCORE:e}");
        return Err(format!("it has several masks, and {fault}"));
    }
    Ok(None)
}

pub fn write(writer: &mut Writer, masks: &[Mask], heads: [Size; 2]) -> Option<NodeId> {
    let (first, rest) = masks.split_first()?;
    if let (Effect::Hides { hides_where_true, .. }, []) = (first.effect, rest) {
        let cond = first.by_head(writer, heads);
        return Some(match (hides_where_true, writer.new[cond].dtype) {
            (true, _) => apply(writer, "Not", Map::Unary(Unary::Not, Scalar::Int), DType::Bool, vec![("x", cond)]),
            (false, DType::Bool) => cond,
            (false, _) => apply(writer, "Cpy", Map::Cpy(Scalar::Int), DType::Bool, vec![("x", cond)]),
        });
    }
    let mut sum = first.as_bias(writer, heads);
    for mask in rest {
        sum = match mask.effect {
            Effect::Adds { .. } => {
                let bias = mask.as_bias(writer, heads);
                apply(writer, "Add", Map::Binary(Binary::Add, Scalar::Float), DType::F32, vec![("a", sum), ("b", bias)])
            }
            // It replaces what the earlier masks have added, too.
            Effect::Hides { hides_where_true, score } => {
                let cond = mask.by_head(writer, heads);
                hide(writer, cond, hides_where_true, score, sum)
            }
        };
    }
    Some(sum)
}

/// Adds elementwise work on numbers and on masks with four axes. All layers of a model share it.
fn apply(writer: &mut Writer, kind: Kind, map: Map, dtype: DType, inputs: Inputs) -> NodeId {
    let size = |axis: usize| {
        inputs.iter().filter_map(|input| writer.new[input.1].shape().get(axis).copied()).find(|size| !size.is_always(1))
    };
    let shape = [0, 1, 2, 3].map(|axis| size(axis).unwrap_or(Size::ONE));
    let name = format!("{}:mask", writer.root.name);
    let node = Node::new(&name, kind, map.into(), dtype, &shape, &writer.root.origin);
    let reason = "Attention takes one mask, which is added or is true for the keys that are seen";
    writer.new.push_shared(Node { inputs, ..node }.inserted_by(Rule::Fuse, reason))
}

fn number(writer: &mut Writer, value: f64) -> NodeId {
    writer.new.push_shared(Node::of_number(value, &writer.root.origin))
}

/// `score` for the keys that `cond` hides, and `seen` for the others.
fn hide(writer: &mut Writer, cond: NodeId, hides_where_true: bool, score: f64, seen: NodeId) -> NodeId {
    let hidden = number(writer, score);
    let (a, b) = if hides_where_true { (hidden, seen) } else { (seen, hidden) };
    apply(writer, "Where", Map::Where(Scalar::Float), DType::F32, vec![("cond", cond), ("a", a), ("b", b)])
}

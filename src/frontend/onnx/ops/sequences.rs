//! Sequences of tensors within a model. Their lengths are known when planning, so they are only lists of values.

use super::prelude::*;

pub const OPS: Family = &[
    ("SequenceEmpty SequenceConstruct", One(|cx| cx.sequence(cx.inputs_from(0)?))),
    ("SplitToSequence", One(split)),
    ("SequenceLength", One(|cx| cx.filled(DType::I64, &[], cx.items(cx.input(0)?)?.len() as f64))),
    ("SequenceAt", One(at)),
    ("SequenceInsert", One(insert)),
    ("SequenceErase", One(erase)),
    ("ConcatFromSequence", One(concat)),
];

/// Whether `op` may have a sequence as an input.
pub fn takes_sequences(op: &str) -> bool {
    op.contains("Sequence") || matches!(op, "Identity" | "Loop")
}

fn split(cx: &mut Importer) -> Result<Value> {
    let x = cx.input(0)?;
    let (axis, given) = (cx.axis(x, 0)?, cx.optional(1));
    let (size, lengths) = (cx.shape(x)[axis].pinned(), counts(&cx.ints_at(1, "split")?.unwrap_or(vec![1]))?);
    let lengths = match lengths[..] {
        [each] if each > 0 && given.is_none_or(|given| cx.rank(given) == 0) => {
            cx.count(size / each)?;
            vec![each; size.div_ceil(each)]
        }
        _ if lengths.iter().sum::<usize>() == size => lengths,
        _ => return Err(invalid!("{lengths:?} does not add up to {size}")),
    };
    let (drops_axis, mut start, mut items) = (cx.int("keepdims", 1)? == 0 && given.is_none(), 0, Vec::new());
    for length in lengths {
        items.push(if drops_axis { cx.select(x, axis, start) } else { cx.slice(x, axis, start, start + length) }?);
        start += length;
    }
    cx.sequence(items)
}

/// The position at the input `index` in a sequence of `length`, which must be below `end`. The default is the last.
fn position(cx: &mut Importer, index: usize, length: usize, end: usize) -> Result<usize> {
    let given = cx.int_at(index, "position")?.unwrap_or(end as i64 - 1);
    let counted = usize::try_from(if given < 0 { given + length as i64 } else { given }).ok();
    counted.filter(|&counted| counted < end).ok_or_else(|| invalid!("a sequence of {length} has no position {given}"))
}

fn at(cx: &mut Importer) -> Result<Value> {
    let length = cx.items(cx.input(0)?)?.len();
    let position = position(cx, 1, length, length)?;
    Ok(cx.items(cx.input(0)?)?[position])
}

fn insert(cx: &mut Importer) -> Result<Value> {
    let mut items = cx.items(cx.input(0)?)?.to_vec();
    items.insert(position(cx, 2, items.len(), items.len() + 1)?, cx.input(1)?);
    cx.sequence(items)
}

fn erase(cx: &mut Importer) -> Result<Value> {
    let mut items = cx.items(cx.input(0)?)?.to_vec();
    items.remove(position(cx, 1, items.len(), items.len())?);
    cx.sequence(items)
}

fn concat(cx: &mut Importer) -> Result<Value> {
    let (items, is_new_axis) = (cx.items(cx.input(0)?)?.to_vec(), cx.flag("new_axis")?);
    let rank = cx.rank(needed(items.first().copied(), "a sequence that is not empty")?);
    let axis = axis_of(cx.int("axis", 0)?, rank + usize::from(is_new_axis))?;
    if is_new_axis { cx.stack(&items, axis) } else { cx.concat(items, axis) }
}

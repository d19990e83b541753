//! Branches and loops, which are decided and unrolled when planning.

use super::prelude::*;
use crate::io::onnx::{Dimension, Port};

pub const OPS: Family = &[("If", Many(branch)), ("Loop", Many(unroll_loop)), ("Scan", Many(unroll_scan))];

fn is_true(cx: &mut Importer, condition: Value) -> Result<bool> {
    Ok(needed(cx.values_of(condition, "condition")?.first().copied(), "a condition")? != 0.0)
}

fn branch(cx: &mut Importer) -> Result<Vec<Value>> {
    let (then_branch, else_branch) = (cx.graph("then_branch")?, cx.graph("else_branch")?);
    let taken = if is_true(cx, cx.input(0)?)? { then_branch } else { else_branch };
    cx.subgraph(taken, &[], None)
}

/// What each round gave for the output `port`, along a new axis. With no rounds, only the declared type is known.
fn stacked(cx: &mut Importer, rounds: &[Value], port: &Port, axis: i64) -> Result<Value> {
    if let Some(&first) = rounds.first() {
        return cx.stack(rounds, axis_of(axis, cx.rank(first) + 1)?);
    }
    let size = |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { 0 };
    let mut shape = Vec::from_iter(port.shape.iter().flatten().map(size));
    shape.insert(axis_of(axis, shape.len() + 1)?, 0);
    cx.filled(port.element.map_or(Ok(DType::F32), |element| element.dtype())?, &shape, 0.0)
}

fn unroll_loop(cx: &mut Importer) -> Result<Vec<Value>> {
    let (body, max_rounds, has_condition) = (cx.graph("body")?, cx.int_at(0, "trip count")?, cx.optional(1).is_some());
    let condition = cx.optional(1).map_or_else(|| cx.filled(DType::Bool, &[], 1.0), Ok)?;
    // The condition is carried as the first of them.
    let mut carried = [vec![condition], cx.inputs_from(2)?].concat();
    let ports = needed(body.outputs.get(carried.len()..), "a body with an output for each carried value")?;
    let mut scans = vec![Vec::new(); ports.len()];
    for round in 0..max_rounds.unwrap_or(i64::MAX) {
        if (has_condition || max_rounds.is_none()) && !is_true(cx, carried[0])? {
            break;
        }
        let inputs = [&[cx.filled(DType::I64, &[], round as f64)?], &carried[..]].concat();
        let mut outputs = cx.subgraph(body, &inputs, Some(round as usize))?;
        scans.iter_mut().zip(outputs.split_off(carried.len())).for_each(|(scan, value)| scan.push(value));
        carried = outputs;
    }
    for (scan, port) in scans.iter().zip(ports) {
        carried.push(stacked(cx, scan, port, 0)?);
    }
    Ok(carried.split_off(1))
}

fn unroll_scan(cx: &mut Importer) -> Result<Vec<Value>> {
    if cx.node.opset < 9 {
        return Err(unsupported!("the op is supported from opset 9"));
    }
    let (body, mut carried) = (cx.graph("body")?, cx.inputs_from(0)?);
    let scanned = carried.split_off(needed(carried.len().checked_sub(cx.positive("num_scan_inputs")?), "more inputs")?);
    let ports = needed(body.outputs.get(carried.len()..), "a body with an output for each carried value")?;
    let listed =
        |name: &str, count: usize| cx.ints(name).map(|values| [values.unwrap_or_default(), vec![0; count]].concat());
    let axes = listed("scan_input_axes", scanned.len())?;
    let are_reversed = listed("scan_input_directions", scanned.len())?;
    let out_axes = listed("scan_output_axes", ports.len())?;
    let out_reversed = listed("scan_output_directions", ports.len())?;

    let (rounds, mut scans) = (cx.size(scanned[0], axes[0])?, vec![Vec::new(); ports.len()]);
    for round in 0..rounds {
        let mut inputs = carried.clone();
        for (index, &all) in scanned.iter().enumerate() {
            let place = if are_reversed[index] == 0 { round } else { rounds - 1 - round };
            inputs.push(cx.select(all, axis_of(axes[index], cx.rank(all))?, place)?);
        }
        let mut outputs = cx.subgraph(body, &inputs, Some(round))?;
        scans.iter_mut().zip(outputs.split_off(carried.len())).for_each(|(scan, value)| scan.push(value));
        carried = outputs;
    }
    for (index, mut scan) in scans.into_iter().enumerate() {
        if out_reversed[index] != 0 {
            scan.reverse();
        }
        carried.push(stacked(cx, &scan, &ports[index], out_axes[index])?);
    }
    Ok(carried)
}

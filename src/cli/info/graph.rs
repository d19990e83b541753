//! What `info` prints of a graph.

use graphrun::{Dimension, GraphInfo, InputInfo, ParamInfo, TensorInfo};
use serde_json::{Value, json};

use super::{section, tensors};
use crate::cli::output::{listed, note, out};
use crate::cli::{Failure, Outcome};

pub fn print(info: &GraphInfo, as_json: bool) -> Outcome {
    if as_json {
        out!("{:#}", to_json(info));
    } else {
        let value = |param: &ParamInfo| param.data().map_or("?".to_owned(), tensors::describe);
        section("inputs", info.inputs().iter().map(|input| (input.name(), describe_input(input))));
        section("outputs", info.outputs().iter().map(|output| (output.name(), describe(output))));
        section("params", info.params().iter().map(|param| (param.name(), value(param))));
        section("states", info.states().iter().map(|state| (state.name(), describe(state))));
    }
    match info.obstacle() {
        None => Ok(()),
        // The graph may be sound, and only lack something from its user.
        Some(error) if error.remedy().is_some() => {
            note!("note: not all is known, because {}", Failure::from(error.clone()).message);
            Ok(())
        }
        Some(error) => Err(error.clone().into()),
    }
}

fn describe_input(input: &InputInfo) -> String {
    let default = if input.has_default() { ", has a default" } else { "" };
    format!("{} {}{default}", input.dtype(), listed(input.shape()))
}

fn describe(tensor: &TensorInfo) -> String {
    match (tensor.dtype(), tensor.shape()) {
        (Some(dtype), Some(shape)) => format!("{dtype} {shape:?}"),
        (Some(dtype), None) => format!("{dtype} ?"),
        (None, _) => "?".to_owned(),
    }
}

fn to_json(info: &GraphInfo) -> Value {
    let dimension = |axis: &Dimension| json!({ "name": axis.name(), "size": axis.size(), "fixed": axis.is_fixed() });
    let input = |input: &InputInfo| {
        let (dtype, shape) = (input.dtype().to_string(), Value::from_iter(input.shape().iter().map(dimension)));
        json!({ "name": input.name(), "dtype": dtype, "shape": shape, "has_default": input.has_default() })
    };
    let tensor = |tensor: &TensorInfo| json!({ "name": tensor.name(), "dtype": tensor.dtype().map(|dtype| dtype.to_string()), "shape": tensor.shape() });
    let param = |param: &ParamInfo| json!({ "name": param.name(), "value": param.data().map(tensors::to_json) });
    json!({
        "inputs": Value::from_iter(info.inputs().iter().map(input)),
        "outputs": Value::from_iter(info.outputs().iter().map(tensor)),
        "params": Value::from_iter(info.params().iter().map(param)),
        "states": Value::from_iter(info.states().iter().map(tensor)),
        "obstacle": info.obstacle().map(|error| error.message()),
    })
}

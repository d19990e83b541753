//! A document's inputs and params, as far as they can be known.

use indexmap::IndexMap;

use super::Settings;
use super::expr::{Expr, ParamValue};
use super::params::{Choices, Fuel, Params};
use super::schema::Document;
use super::sources::Sources;
use crate::frontend::GivenInputs;
use crate::frontend::info::{Dimension, InputInfo, ParamInfo};
use crate::size::Size;
use crate::tensor::DType;

/// The inputs and params of `document`, for inputs of the `given` types. What an error hides is left unknown.
pub fn describe(document: &Document, settings: &Settings, given: &GivenInputs) -> (Vec<InputInfo>, Vec<ParamInfo>) {
    let (sources, fuel) = (Sources::of_graph(document, &settings.files), Fuel::full());
    let mut shapes: IndexMap<&str, Vec<Size>> = given.iter().map(|(name, given)| (*name, given.1.to_vec())).collect();
    let _inlining_reports_it = sources.add_default_shapes(&mut shapes);
    let choices = Choices { set: Some(&settings.params), passed: IndexMap::new(), shapes: &shapes };
    let params = Params::known_of_file(&sources, choices, &fuel);

    let inputs = document.inputs.iter().map(|(name, (tensor, default))| InputInfo {
        name: name.clone(),
        dtype: tensor.dtype.or_float(settings.float.unwrap_or(DType::F32)),
        shape: tensor.shape.iter().map(|size| dimension(size, &params)).collect(),
        has_default: default.is_some(),
    });
    let param = |name: &String| {
        let value = params.get(name).map(|param| param.value);
        let number = value.as_ref().and_then(|value| value.number().ok());
        ParamInfo { name: name.clone(), value: number, data: value.as_ref().map(ParamValue::to_metadata) }
    };
    (inputs.collect(), document.body.params.keys().map(param).collect())
}

fn dimension(expr: &Expr, params: &Params) -> Dimension {
    let is_known = expr.names().all(|name| params.get(name).is_some());
    let size = if is_known { params.count(expr, "a dimension").ok() } else { None };
    let is_fixed = size.is_some() && params.evaluate(expr).is_ok_and(|size| !size.is_bound);
    Dimension { name: expr.text().map(str::to_owned), size, is_fixed }
}

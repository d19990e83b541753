//! PEFT's `target_parameters`: a LoRA on a bare parameter, most often a stack of experts.
//!
//! A key names the module that holds the parameter, with one `base_layer` for each further LoRA on that module.
//! It does not name the parameter, so shapes tell which is meant.

use std::collections::BTreeSet;

use super::keys::Part;
use super::module::Module;
use super::{Adapter, RENAME_OR_SKIP, Scaling};
use crate::error::{Result, invalid};
use crate::merge::factor::Factor;
use crate::merge::names::Names;

/// A parameter of the base that a module's factors fit.
struct Fit<'a> {
    parameter: &'a str,
    /// Nothing for a plain matrix.
    experts: Option<usize>,
    /// Whether `B A` is the transpose of an expert as stored. A square one does not tell.
    is_transposed: Option<bool>,
}

/// The adapter's modules, with those on parameters given the names of their tensors: one for each expert.
pub fn resolve(adapter: &Adapter, names: &Names) -> Result<Vec<Module>> {
    let fits = adapter.modules.iter().map(|module| fit(adapter, module, names)).collect::<Result<Vec<_>>>()?;
    // Which way round PEFT takes a stack depends on its release and on the model, but not on the layer.
    let elsewhere = fits.iter().flatten().find_map(|fit| fit.is_transposed);
    let mut modules = Vec::new();
    for (module, fit) in adapter.modules.iter().zip(fits) {
        let Some(Fit { parameter, experts, is_transposed }) = fit else {
            modules.push(module.clone());
            continue;
        };
        let holder = holder(&module.path);
        let trained_path = format!("{}.{parameter}", self::holder(&module.trained_path));
        let Some(experts) = experts else {
            let weight = Some(format!("{holder}.{parameter}"));
            modules.push(Module { weight, trained_path, ..module.clone() });
            continue;
        };
        let has_expert = |index: usize| names.has(&format!("{holder}.{index}.{parameter}.weight"));
        if !has_expert(experts - 1) || has_expert(experts) {
            return Err(invalid!("{:?} has {experts} experts, and the base has another number", module.path));
        }
        // gpt-oss, whose stacks are [experts, in, out], is the one with biases beside them.
        let is_transposed =
            is_transposed.or(elsewhere).unwrap_or_else(|| names.has(&format!("{holder}.down_proj_bias")));
        for expert in 0..experts {
            let path = format!("{holder}.{expert}.{parameter}");
            let mut single = Module { path, trained_path: trained_path.clone(), ..module.clone() };
            take_expert(&mut single, expert, experts, is_transposed)?;
            modules.push(single);
        }
    }
    Ok(modules)
}

fn holder(path: &str) -> &str {
    path.trim_end_matches(".base_layer")
}

/// `A` is `[experts, rank, in]` and `B` is `[out, rank, experts]`, each flattened to a matrix.
fn take_expert(module: &mut Module, expert: usize, experts: usize, is_transposed: bool) -> Result<()> {
    let (Some(a), Some(b)) = (module.take(Part::Down), module.take(Part::Up)) else { return Ok(()) };
    let rank = a.shape()[0] / experts;
    let a = a.rows(expert * rank, 1, rank);
    let b = b.transposed().rows(expert, experts, rank).transposed();
    let (up, down) = if is_transposed { (a.transposed(), b.transposed()) } else { (b, a) };
    module.insert(Part::Up, up)?;
    module.insert(Part::Down, down)
}

fn fit<'a>(adapter: &'a Adapter, module: &Module, names: &Names) -> Result<Option<Fit<'a>>> {
    let Some((config, path)) = adapter.settings.config(holder(&module.trained_path)) else { return Ok(None) };
    let (Some(a), Some(b)) = (module.get(Part::Down), module.get(Part::Up)) else { return Ok(None) };
    let holder = holder(&module.path);
    let mut parameters: BTreeSet<_> = config.parameters_of(path).collect();
    // A target such as "down_proj" is one of any module that has such a parameter, which a layer has not.
    if names.has(&format!("{holder}.weight")) {
        parameters.retain(|parameter| names.has(&format!("{holder}.{parameter}")));
    }
    if parameters.is_empty() {
        return Ok(None);
    }
    let mut fits = Vec::new();
    for parameter in parameters {
        let Scaling::Stated { rank: Some(rank), .. } = config.scaling(&format!("{path}.{parameter}")) else { continue };
        fits.extend(fit_parameter(names, holder, parameter, [a, b], rank as usize)?);
    }
    // Where the shapes fit one parameter as it is and another transposed, it is the first.
    if fits.iter().any(|fit| fit.is_transposed == Some(false)) {
        fits.retain(|fit| fit.is_transposed != Some(true));
    }
    let factors = format!("{} with {}", b.describe(), a.describe());
    match (fits.pop(), fits.pop()) {
        (Some(one), Some(other)) => {
            Err(invalid!("{factors} is ambiguous: it fits both {} and {}", other.parameter, one.parameter))
        }
        (None, _) => Err(invalid!("{factors} fits none of the target_parameters in the base").help(RENAME_OR_SKIP)),
        (only, _) => Ok(only),
    }
}

fn fit_parameter<'a>(
    names: &Names,
    holder: &str,
    parameter: &'a str,
    [a, b]: [&Factor; 2],
    rank: usize,
) -> Result<Option<Fit<'a>>> {
    let ([ranks, inputs], [outputs, ranks_of_b]) = (a.shape(), b.shape());
    let shape_of = |name: String| names.find(&name, &a.key).map(|targets| targets.first().map(|target| target.shape));
    let Some(shape) = shape_of(format!("{holder}.0.{parameter}.weight"))? else {
        let fits = shape_of(format!("{holder}.{parameter}"))? == Some([outputs, inputs]);
        return Ok(fits.then_some(Fit { parameter, experts: None, is_transposed: None }));
    };
    let is_transposed = match (shape == [outputs, inputs], shape == [inputs, outputs]) {
        (false, false) => return Ok(None),
        (true, true) => None,
        (_, is_transposed) => Some(is_transposed),
    };
    let has_whole_experts = ranks == ranks_of_b && ranks.is_multiple_of(rank);
    Ok(has_whole_experts.then(|| Fit { parameter, experts: Some(ranks / rank), is_transposed }))
}

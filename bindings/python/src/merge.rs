//! Merging adapters into a checkpoint.

use std::ops::ControlFlow;
use std::path::PathBuf;

use graphrun::Merge;
use pyo3::prelude::*;

use crate::device::Device;
use crate::errors::OrRaise;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Request {
    base: PathBuf,
    output: PathBuf,
    adapters: Vec<(PathBuf, f64)>,
    alphas: Vec<(PathBuf, f64)>,
    dtype: Option<String>,
    keep_dtype: bool,
    convert_all: bool,
    rename: Vec<(String, String)>,
    skip: Vec<String>,
    trust_layout: bool,
}

/// The fields of `graphrun.MergeSummary`.
#[derive(IntoPyObject)]
pub struct Summary {
    changed: Vec<String>,
    copied: usize,
    skipped: usize,
    bytes: u64,
    warnings: Vec<String>,
}

/// `goes_on` is told the bytes that are done and those in all, and cancels by returning false or by raising.
#[pyfunction]
pub fn merge(py: Python, request: Request, device: &Device, goes_on: Py<PyAny>) -> PyResult<Summary> {
    let mut merge = Merge::new(&request.base, &request.output);
    request.adapters.iter().for_each(|(path, scale)| _ = merge.adapter(path, *scale));
    request.alphas.iter().for_each(|(path, alpha)| _ = merge.alpha(path, *alpha));
    request.rename.iter().for_each(|(from, to)| _ = merge.rename(from, to));
    request.skip.iter().for_each(|pattern| _ = merge.skip(pattern));
    if let Some(dtype) = &request.dtype {
        merge.dtype(dtype.parse().or_raise()?);
    }
    merge.keep_dtype(request.keep_dtype).convert_all(request.convert_all).trust_layout(request.trust_layout);

    let mut answer = Ok(true);
    let summary = py.detach(|| {
        let plan = merge.plan()?;
        plan.run_with(&device.0, &device.0.target(), |done| {
            if matches!(answer, Ok(true)) {
                answer = Python::attach(|py| goes_on.call1(py, (done, plan.summary().bytes()))?.is_truthy(py));
            }
            if matches!(answer, Ok(true)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    });
    let summary = answer.and(summary.or_raise())?;
    Ok(Summary {
        changed: summary.changed().map(str::to_owned).collect(),
        copied: summary.copied(),
        skipped: summary.skipped(),
        bytes: summary.bytes(),
        warnings: summary.warnings().to_vec(),
    })
}

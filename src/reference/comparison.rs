//! [`Comparison`]: the verdict on one tensor.

use std::fmt;

use rayon::prelude::*;

use super::array::point;
use super::non_finite::NonFinite;
use crate::text;

/// One element beside what it should be.
#[derive(Clone, Copy, Debug)]
pub struct ElementCheck {
    pub found: f64,
    pub expected: f64,
    pub passes: bool,
    /// Both are relative. The tolerance is infinite where any value must be accepted.
    pub error: f64,
    pub tolerance: f64,
}

/// How near an error comes to failing, or how far past that it is.
fn severity(passes: bool, error: f64, tolerance: f64) -> (bool, f64) {
    (!passes, if error == 0.0 || tolerance.is_infinite() { 0.0 } else { error / tolerance })
}

/// One tensor beside what was expected. `Display` gives the verdict in a line.
///
/// ```
/// use graphrun::{Graph, Tensor, Tensors};
/// let graph = Graph::parse(r#"(version: 1, consts: { "x": (dtype: F32, shape: [2], data: Range()) },
///                              nodes: { "y": Exp(x: "x") }, outputs: ["y"])"#)?;
/// let results = Tensors::new().with("y", Tensor::from_f32(&[2], &[1.0, 2.8])?);
/// let comparison = graph.reference(&Tensors::new())?.compare(&results).remove(0);
/// assert!(comparison.name() == "y" && !comparison.passes());
/// assert!(comparison.error() > comparison.tolerance());
/// assert!(comparison.to_string().contains("at [1], is 2.8, not 2.7182817"));
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Comparison {
    pub(super) name: String,
    pub(super) node: Option<String>,
    error: f64,
    tolerance: f64,
    /// How it differs from what was expected, if it does.
    pub(super) complaint: Option<String>,
    /// How many values were too ill-conditioned to judge.
    pub(super) unjudged: usize,
    pub(super) non_finite: Option<NonFinite>,
}

/// A number in no more digits than it has.
fn shown(value: f64) -> String {
    let is_single = f64::from(value as f32) == value && value.fract() != 0.0;
    if is_single || value.abs() > 1e10 { format!("{:?}", value as f32) } else { format!("{value}") }
}

impl Comparison {
    /// The verdict on a tensor that is just what was expected.
    pub(super) fn equal(name: &str, tolerance: f64) -> Self {
        let name = name.to_owned();
        Self { name, node: None, error: 0.0, tolerance, complaint: None, unjudged: 0, non_finite: None }
    }

    /// The verdict on a tensor whose elements cannot even be compared.
    pub(super) fn unlike(name: &str, tolerance: f64, complaint: String) -> Self {
        Self { error: f64::INFINITY, complaint: Some(complaint), ..Self::equal(name, tolerance) }
    }

    /// The verdict on a tensor of `shape`, given that on the `element` at each index.
    pub(super) fn of(name: &str, shape: &[usize], element: impl Fn(usize) -> ElementCheck + Sync) -> Self {
        #[derive(Clone, Copy)]
        struct Tally {
            wrong: usize,
            unjudged: usize,
            worst: (bool, f64),
            worst_index: usize,
        }
        let tally = |index| {
            let ElementCheck { passes, error, tolerance, .. } = element(index);
            let (wrong, unjudged) = (usize::from(!passes), usize::from(tolerance.is_infinite()));
            Tally { wrong, unjudged, worst: severity(passes, error, tolerance), worst_index: index }
        };
        let join = |a: Tally, b: Tally| Tally {
            wrong: a.wrong + b.wrong,
            unjudged: a.unjudged + b.unjudged,
            ..if b.worst > a.worst { b } else { a }
        };
        let len: usize = shape.iter().product();
        let all = (0..len).into_par_iter().with_min_len(1024).map(tally).reduce_with(join);
        let Some(Tally { wrong, unjudged, worst_index, .. }) = all else { return Self::equal(name, 0.0) };

        let ElementCheck { found, expected, error, tolerance, .. } = element(worst_index);
        let place = &point(shape, worst_index)[..shape.len()];
        let complaint = (wrong > 0).then(|| {
            format!("{wrong} of {len} differ; the worst, at {place:?}, is {}, not {}", shown(found), shown(expected))
        });
        let (error, tolerance) = if tolerance.is_infinite() { (0.0, 0.0) } else { (error, tolerance) };
        Self { error, complaint, unjudged, ..Self::equal(name, tolerance) }
    }

    pub(super) fn severity(&self) -> (bool, f64) {
        severity(self.matches(), self.error, self.tolerance)
    }

    /// The name of the output, or the path of the state.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// In a check of each step: the first node at fault on the way to this tensor, if there is one.
    pub fn node(&self) -> Option<&str> {
        if self.matches() { self.non_finite_fault().map(|fault| &*fault.node) } else { self.node.as_deref() }
    }

    /// Whether it [matches](Self::matches) and, in a check of each step, holds no NaN or infinity that a node made.
    pub fn passes(&self) -> bool {
        self.matches() && self.non_finite_fault().is_none()
    }

    /// Whether every element is close enough, where NaN matches NaN. This judges the device, and not the graph.
    pub fn matches(&self) -> bool {
        self.complaint.is_none()
    }

    fn non_finite_fault(&self) -> Option<&NonFinite> {
        self.non_finite.as_ref().filter(|found| found.is_fault)
    }

    /// The relative error of the element that is the worst for its tolerance.
    pub fn error(&self) -> f64 {
        self.error
    }

    /// The relative error that is allowed there.
    pub fn tolerance(&self) -> f64 {
        self.tolerance
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = text::printable(&self.name);
        if let Some(fault) = self.non_finite_fault().filter(|_| self.matches()) {
            return write!(f, "{name}: NOT FINITE, {fault}");
        }
        write!(f, "{name}: {}", if self.matches() { "ok" } else { "MISMATCH" })?;
        if let Some(node) = self.node() {
            write!(f, " in {}", text::printable(node))?;
        }
        write!(f, ", error {:.1e}, tolerance {:.1e}", self.error, self.tolerance)?;
        if let Some(complaint) = &self.complaint {
            write!(f, " ({})", text::printable(complaint))?;
        }
        if let Some(found) = &self.non_finite {
            write!(f, "; {found}")?;
        }
        if self.unjudged > 0 {
            write!(f, "; the graph has {} too ill-conditioned to judge", text::counted(self.unjudged, "value"))?;
        }
        Ok(())
    }
}

//! Finding all the plans that a graph's declared ranges need.

use std::ops::RangeInclusive;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::Graph;
use super::answers::Answers;
use super::classes::{History, class};
use super::facts::{Facts, Fit, Form, Situation, Validity};
use super::stages::{OwnedForm, forms};
use super::tracing::StageWork;
use crate::error::{Error, Result, Span, invalid, unsupported};
use crate::frontend::GivenInputs;
use crate::frontend::info::Dimension;
use crate::frontend::ron::Expr;
use crate::ir::HostRead;
use crate::limits;
use crate::plan::Plan;
use crate::target::Target;
use crate::tensor::{DType, Tensor, Tensors};

/// Up to this many combinations of sizes are all tried. Of more, only those at the ends of classes are.
const MAX_POINTS: usize = 1 << 14;

/// The range in `1..512`, if `text` has that form.
pub fn parse(text: &str) -> Option<Result<RangeInclusive<usize>>> {
    let (start, end) = text.split_once("..")?;
    let [start, end] = [start, end.trim_start_matches('=')].map(|bound| bound.trim().parse::<usize>().ok());
    Some(match start.zip(end) {
        Some((start, end)) if start <= end && end <= limits::RUN_ELEMENTS => Ok(start..=end),
        _ => Err(invalid!("a range is two whole numbers below 2^31, the smaller first, as in 1..512")),
    })
}

/// From the largest down: the two sizes at each end of each class, which are of both parities.
fn ends_of_classes(range: &RangeInclusive<usize>) -> Vec<usize> {
    let (mut ends, mut next) = (IndexSet::new(), Some(*range.end()));
    while let Some(end) = next.filter(|end| range.contains(end)) {
        let start = *class(end).start().max(range.start());
        ends.extend([end, end.saturating_sub(1).max(start), end.min(start + 1), start]);
        next = start.checked_sub(1);
    }
    ends.into_iter().collect()
}

/// The combinations of sizes to try, starting with the largest.
fn points(ranges: &[&RangeInclusive<usize>]) -> Result<IndexSet<Vec<usize>>> {
    let count = |lengths: &mut dyn Iterator<Item = usize>| lengths.fold(1, usize::saturating_mul);
    let tries_all = count(&mut ranges.iter().map(|range| range.end() - range.start() + 1)) <= MAX_POINTS;
    let sizes = |range: &&RangeInclusive<usize>| {
        if tries_all { (*range).clone().rev().collect() } else { ends_of_classes(range) }
    };
    let sizes: Vec<Vec<usize>> = ranges.iter().map(sizes).collect();
    if count(&mut sizes.iter().map(Vec::len)) > 16 * MAX_POINTS {
        return Err(too_many_plans());
    }
    let mut points = vec![Vec::new()];
    for sizes in &sizes {
        points = points.iter().flat_map(|point| sizes.iter().map(|&size| [&point[..], &[size]].concat())).collect();
    }
    let mut all = IndexSet::from_iter(points.iter().cloned());
    // A dimension is often the sum of two others, as the length of a decoder's mask is.
    for (total, range) in ranges.iter().enumerate().filter(|_| !tries_all) {
        let others = || (0..ranges.len()).filter(|&other| other != total);
        for (a, b) in others().flat_map(|a| others().filter(move |&b| b > a).map(move |b| (a, b))) {
            for point in points.iter().filter(|point| range.contains(&(point[a] + point[b]))) {
                let mut point = point.clone();
                point[total] = point[a] + point[b];
                all.insert(point);
            }
        }
    }
    Ok(all)
}

/// The length of a dimension that an exporter has named by a formula, such as `past + tokens`.
fn evaluated(name: &str, lengths: &IndexMap<&str, usize>) -> Option<usize> {
    let length = |used: &str| lengths.get(used).map(|&length| length as f64).ok_or_else(|| invalid!("it is open"));
    let value = Expr::parse(name, Span::default()).and_then(|formula| formula.evaluate(length)).ok()?;
    crate::ops::whole(value)?.try_into().ok()
}

pub fn too_many_plans() -> Error {
    unsupported!("the ranges need more than the limit of {} plans", limits::PREPARED_PLANS)
        .help("declare fewer or narrower ranges, or see by the guards of a plan which node pins a size")
}

/// Makes or finds a stage. If that only waits for an input, it gives the wait.
pub type Serve<'a> = dyn FnMut(Situation) -> Result<Option<HostRead>> + 'a;
/// The value of an input, if it is given.
pub type InputValues<'a> = dyn Fn(&str) -> Result<Option<Tensor>> + 'a;

struct Search<'a, 'f> {
    graph: &'a Graph,
    values: &'a InputValues<'f>,
    serve: &'a mut Serve<'f>,
    /// About the sizes that the graph has refused, so that each kind costs one try.
    refused: Vec<Validity>,
    first_error: Option<Error>,
    has_served: bool,
}

impl Search<'_, '_> {
    fn visit(&mut self, inputs: &[Form], answers: &mut Answers) -> Result<()> {
        let facts = &Facts::new(inputs, &answers.0);
        if self.refused.iter().any(|sizes| sizes.admits(facts, &mut Fit::default())) {
            return Ok(());
        }
        let situation = Situation { inputs, answers: &answers.0, facts };
        let read = match (self.serve)(situation) {
            Ok(Some(read)) => read,
            Ok(None) => {
                self.has_served = true;
                return Ok(());
            }
            Err(error) => return self.note_refusal(situation, error),
        };
        for value in self.choices(&read, inputs)? {
            answers.take(&read, |_| Ok(value.clone()))?;
            self.visit(inputs, answers)?;
            answers.0.pop();
        }
        Ok(())
    }

    /// The value of the input that is waited for or, for a flag that is not given, both that it can have.
    fn choices(&self, read: &HostRead, inputs: &[Form]) -> Result<Vec<Tensor>> {
        let is_flag = |form: &&Form| form.dtype == DType::Bool && form.shape.iter().all(|&length| length == 1);
        match ((self.values)(&read.name)?, inputs.iter().find(|form| form.name == read.name).filter(is_flag)) {
            (None, Some(flag)) => (0..2).map(|truth| Tensor::new(DType::Bool, flag.shape, vec![truth])).collect(),
            (given, _) => Ok(vec![self.graph.input_value(read, given.as_ref())?]),
        }
    }

    /// Passes `error` on, unless it is the graph itself that cannot take these sizes.
    fn note_refusal(&mut self, situation: Situation, error: Error) -> Result<()> {
        if self.graph.ranges.is_empty() {
            return Err(error);
        }
        let pattern = History::default().pattern(self.graph, situation);
        let (Err(_), mut sizes) = self.graph.trace(situation, pattern, |_| Ok(())) else { return Err(error) };
        Arc::make_mut(&mut sizes.formulas).widen_to_failure();
        self.refused.push(sizes);
        self.first_error.get_or_insert(error);
        Ok(())
    }
}

impl Graph {
    /// The range that a dimension has been [given](Self::set), if any.
    pub fn range(&self, name: &str) -> Option<RangeInclusive<usize>> {
        self.ranges.get(name).cloned()
    }

    /// Whether the name or the formula of an axis has a dimension with a range.
    pub(super) fn follows_ranges(&self, axis: &str) -> bool {
        let mut words = axis.split(|character: char| !character.is_alphanumeric() && character != '_');
        self.ranges.contains_key(axis) || words.any(|word| self.ranges.contains_key(word))
    }

    /// Refuses inputs that lie outside the ranges.
    pub(super) fn check_ranges(&self, given: &GivenInputs) -> Result<()> {
        for (input, (_, shape)) in given.iter().filter(|_| !self.ranges.is_empty()) {
            for (axis, length) in shape.iter().map(|size| size.current()).enumerate() {
                let Some((name, range)) = self.axis_name(input, axis).and_then(|name| self.ranges.get_key_value(name))
                else {
                    continue;
                };
                if !range.contains(&length) {
                    let (start, end) = (range.start(), range.end());
                    return Err(invalid!(
                        "input {input:?}: its dimension {name:?} is {length}, outside the range {start}..{end}"
                    ));
                }
            }
        }
        Ok(())
    }

    /// Has `serve` make or find the first plan for each combination of sizes in the ranges, starting with that of the
    /// `example`. It passes over those that the graph refuses, unless it refuses all.
    pub(crate) fn cover<'f>(&self, example: &[Form], values: &InputValues<'f>, serve: &mut Serve<'f>) -> Result<()> {
        let lengths = self.named_lengths(example);
        let first = self.ranges.iter().map(|(name, range)| lengths.get(name.as_str()).copied().unwrap_or(*range.end()));
        let points = [first.collect()].into_iter().chain(points(&Vec::from_iter(self.ranges.values()))?);
        let mut search =
            Search { graph: self, values, serve, refused: Vec::new(), first_error: None, has_served: false };
        for point in points {
            let mut lengths = lengths.clone();
            lengths.extend(self.ranges.keys().map(String::as_str).zip(point));
            let inputs = match self.ranges.is_empty() {
                true => self.with_empty_caches(example.to_vec()),
                false => self.inputs_at(&lengths, example)?,
            };
            search.visit(&Vec::from_iter(inputs.iter().map(OwnedForm::borrowed)), &mut Answers::default())?;
        }
        search.first_error.filter(|_| !search.has_served).map_or(Ok(()), Err)
    }

    /// The length that each named dimension has in `inputs`.
    pub(super) fn named_lengths(&self, inputs: &[Form]) -> IndexMap<&str, usize> {
        let mut lengths = IndexMap::new();
        for Form { name, shape, .. } in inputs {
            for (axis, &length) in shape.iter().enumerate() {
                self.axis_name(name, axis).into_iter().for_each(|name| _ = lengths.entry(name).or_insert(length));
            }
        }
        lengths
    }

    /// The inputs of a run in which the dimensions have these `lengths`. With no `example`, it gives them all.
    fn inputs_at(&self, lengths: &IndexMap<&str, usize>, example: &[Form]) -> Result<Vec<OwnedForm>> {
        let mut inputs = Vec::from_iter(example.iter().map(OwnedForm::of));
        let mut fixed = self.clone();
        for (name, length) in lengths.iter().filter(|(name, _)| self.ranges.contains_key(**name) || self.can_vary(name))
        {
            fixed.set(name, length)?;
        }
        for input in fixed.describe(&GivenInputs::new()).0 {
            let follows_ranges = input.shape().iter().filter_map(Dimension::name).any(|name| self.follows_ranges(name));
            let unbound = self.is_paired(input.name()).then_some(0);
            let length = |axis: &Dimension| axis.size().or_else(|| evaluated(axis.name()?, lengths)).or(unbound);
            let Some(shape) = input.shape().iter().map(length).collect() else { continue };
            let form = OwnedForm { name: input.name().to_owned(), dtype: input.dtype(), shape };
            match inputs.iter().position(|given| given.name == form.name) {
                Some(place) if follows_ranges => inputs[place] = form,
                None if follows_ranges || example.is_empty() || !input.has_default() => inputs.push(form),
                _ => {}
            }
        }
        Ok(inputs)
    }

    /// The plan of the first stage that has work to do, with a line on each other plan that the ranges need.
    pub(super) fn plan_ranges(&self, target: &Target, example: &Tensors) -> Result<Plan> {
        let mut plans = Vec::<(Validity, Box<Plan>)>::new();
        let (mut history, mut reads) = (History::default(), Vec::<(Validity, HostRead)>::new());
        self.cover(&forms(example), &|name| Ok(example.get(name).cloned()), &mut |situation| {
            let admits = |validity: &Validity| validity.admits(situation.facts, &mut Fit::default());
            if plans.iter().any(|plan| admits(&plan.0)) {
                return Ok(None);
            }
            if let Some((_, read)) = reads.iter().find(|read| admits(&read.0)) {
                return Ok(Some(read.clone()));
            }
            let stage = self.plan_stage(situation, history.pattern(self, situation), target)?;
            match stage.work {
                StageWork::Read(read) => {
                    reads.push((stage.validity, read.clone()));
                    Ok(Some(read))
                }
                StageWork::Run(_) if plans.len() == limits::PREPARED_PLANS => Err(too_many_plans()),
                StageWork::Run(plan) => {
                    plans.push((stage.validity, plan));
                    Ok(None)
                }
            }
        })?;
        let line = |plan: &Plan| format!("{}: {}", self.served_by(plan), plan.summary());
        let others = plans.iter().skip(1).map(|(_, plan)| line(plan)).collect();
        Ok(Plan { others, ..*plans.swap_remove(0).1 })
    }

    /// Its ranges, the lengths of those dimensions that it holds fixed, and its guards.
    fn served_by(&self, plan: &Plan) -> String {
        let ports = plan.inputs.iter().map(|port| Form { name: &port.name, dtype: port.dtype, shape: &port.shape });
        let is_fixed = |name: &str| {
            self.ranges.contains_key(name)
                && plan.formulas.dimensions.iter().all(|known| known.name.trim_matches('"') != name)
        };
        let fixed = self.named_lengths(&Vec::from_iter(ports)).into_iter().filter(|(name, _)| is_fixed(name));
        let guards = plan.formulas.guards.iter().map(|guard| guard.condition.clone());
        let parts = fixed.map(|(name, length)| format!("{name} {length}")).chain(plan.ranges()).chain(guards);
        Vec::from_iter(parts).join(", ")
    }
}

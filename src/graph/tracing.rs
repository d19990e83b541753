//! Planning a stage with its sizes as formulas, so that the plan serves more than the present ones.

use std::sync::Arc;

use super::Graph;
use super::answers::Answer;
use super::facts::{Binding, Form, Pattern, Situation, Slot, Validity};
use crate::error::{Result, invalid};
use crate::frontend::GivenInputs;
use crate::ir::{Answered, HostRead, Ir};
use crate::ops::TensorType;
use crate::plan::{self, Plan};
use crate::size::{self, Size, sizes};
use crate::target::Target;

pub enum StageWork {
    /// It only waits for an input that is given.
    Read(HostRead),
    Run(Box<Plan>),
}

#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
pub struct PlannedStage {
    pub work: StageWork,
    pub validity: Validity,
    /// See [`Ir::lineage`].
    pub lineage: u128,
    /// See [`Ir::growing_inputs`].
    pub growing_inputs: Vec<(String, usize)>,
}

/// The types of `inputs`, by their names.
pub fn given<'a>(inputs: &[Form<'a>]) -> Result<GivenInputs<'a>> {
    let mut given = GivenInputs::new();
    match inputs.iter().find(|form| given.insert(form.name, (form.dtype, sizes(form.shape))).is_some()) {
        Some(form) => Err(invalid!("the input {:?} is given twice", form.name)),
        None => Ok(given),
    }
}

/// The `answers`, with no dimension in them.
pub fn answered(answers: &[Answer]) -> Vec<Answered> {
    let convert = |answer: &Answer| {
        let values = answer.loop_values.iter();
        let forms = values
            .map(|(name, value)| (name.to_owned(), TensorType { dtype: value.dtype(), shape: sizes(value.shape()) }));
        let question = (answer.read.reason.clone(), answer.read.edge.is_some());
        Answered { question, tensor: answer.value.clone(), sizes: None, loop_values: forms.collect() }
    };
    answers.iter().map(convert).collect()
}

impl Graph {
    /// Hands `work` the IR of a stage, in which the dimensions of `pattern` have formulas. For all facts that the result
    /// admits, the same pattern gives the same IR.
    pub(crate) fn trace<T>(
        &self,
        situation: Situation,
        pattern: Pattern,
        work: impl FnOnce(Ir) -> Result<T>,
    ) -> (Result<T>, Validity) {
        let (result, formulas) = size::trace(|| {
            let (mut given, mut answers, mut values) =
                (given(situation.inputs)?, answered(situation.answers), Vec::new());
            assert!(pattern.bind(situation.facts, &mut values), "a pattern is used for facts that fit it");
            let declare =
                |((name, range), value): (&(String, _), i64)| size::dimension(name, value, Clone::clone(range));
            let dimensions = Vec::from_iter(pattern.dimensions.iter().zip(values).map(declare));
            for (binding, &(_, slot)) in pattern.bindings.iter().zip(&situation.facts.list) {
                let &Binding::Dimension(index) = binding else { continue };
                match slot {
                    Slot::Structure => unreachable!("it fits only a fixed binding"),
                    Slot::Axis { input, axis } => given[input].1[axis] = dimensions[index],
                    Slot::LoopAxis { answer, value, axis } => {
                        answers[answer].loop_values[value].1.shape[axis] = dimensions[index]
                    }
                    Slot::Element { answer, index: element } => {
                        let Answered { tensor, sizes, .. } = &mut answers[answer];
                        let elements =
                            sizes.get_or_insert_with(|| tensor.to_i64().into_iter().map(Size::signed).collect());
                        Arc::make_mut(elements)[element] = dimensions[index];
                    }
                }
            }
            work(self.inline(&given, answers)?)
        });
        (result, Validity { pattern, formulas: Arc::new(formulas) })
    }

    /// Plans a stage for `pattern`. If that fails, as it may only at the end of a range, the plan is for the present sizes.
    pub(crate) fn plan_stage(&self, situation: Situation, pattern: Pattern, target: &Target) -> Result<PlannedStage> {
        let has_dimensions = !pattern.dimensions.is_empty();
        let is_given = |name: &str| situation.inputs.iter().any(|form| form.name == name) && !self.is_paired(name);
        let (mut lineage, mut growing_inputs) = (0, Vec::new());
        let (planned, validity) = self.trace(situation, pattern, |ir| {
            (lineage, growing_inputs) = (ir.lineage, ir.growing_inputs());
            match &ir.host_read {
                Some(read) if read.is_input && is_given(&read.name) => Ok(StageWork::Read(read.clone())),
                _ => Ok(StageWork::Run(Box::new(plan::plan(ir, target)?))),
            }
        });
        match planned {
            Ok(mut work) => {
                if let StageWork::Run(plan) = &mut work {
                    plan.formulas = validity.formulas.clone();
                }
                Ok(PlannedStage { work, validity, lineage, growing_inputs })
            }
            Err(error) if has_dimensions => {
                let mut exact = self.plan_stage(situation, Pattern::exact(situation.facts), target)?;
                if let StageWork::Run(plan) = &mut exact.work {
                    plan.notes.push(format!("its sizes are fixed, since for their whole class {}", error.message()));
                }
                Ok(exact)
            }
            Err(error) => Err(error),
        }
    }
}

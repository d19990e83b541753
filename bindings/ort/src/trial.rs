//! Whether some nodes plan. ORT asks before any input is known, so open dimensions and ranks get stand-ins.

use graphrun::{DType, ErrorKind, Plan, Remedy, Target, Tensor, TensorRef, Tensors};

use crate::model::Model;
use crate::options::Options;
use crate::proto;
use crate::view::Graph;

/// For every open dimension at once. The first suits networks that halve an image five times.
const SIZES: [i64; 4] = [32, 64, 1, 2];
const RANKS: [usize; 5] = [4, 3, 2, 1, 5];
/// For every element of the inputs that may decide a shape, which are those of up to so many elements.
const VALUES: [u8; 2] = [1, 0];
const MAX_DECIDING_LEN: u64 = 16;

pub enum Verdict {
    /// With the bytes of the inputs and outputs, at the sizes that it was made for.
    Plans(Box<Plan>, u64),
    Refused(String),
    /// They need more memory than the device has, which is no fault of any one of them.
    TooLarge(String),
    /// The stand-ins make no sense to them.
    Unknown,
}

pub struct Trials<'a> {
    pub target: &'a Target,
    pub options: &'a Options,
}

/// A weight where ORT has it.
struct Lent(*const u8, usize);

// SAFETY: nothing writes the bytes while a trial reads them.
unsafe impl Send for Lent {}
// SAFETY: as above.
unsafe impl Sync for Lent {}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: it is held by a trial's graph and plan, which go before the call from ORT returns.
        unsafe { crate::api::items(self.0, self.1) }
    }
}

fn stand_in(form: &proto::TensorType, size: i64, rank: usize) -> Vec<usize> {
    match &form.shape {
        Some(shape) => shape.dimensions.iter().map(|dimension| dimension.size.unwrap_or(size) as usize).collect(),
        None => vec![size as usize; rank],
    }
}

fn filled(dtype: DType, shape: &[usize], value: u8) -> graphrun::Result<Tensor> {
    TensorRef::new(shape, &vec![value; shape.iter().product()])?.to_tensor()?.convert(dtype)
}

fn bytes(dtype: DType, shape: &[usize]) -> u64 {
    shape.iter().fold(dtype.block_bytes() as u64, |bytes, &size| bytes.saturating_mul(size as u64))
}

/// The first cause that a report gives.
fn reason(error: &graphrun::Error) -> String {
    error.causes().first().unwrap_or(error).message().to_owned()
}

impl Trials<'_> {
    pub fn verdict(&self, graph: &Graph, nodes: &[usize]) -> Verdict {
        let (inputs, outputs) = (graph.inputs_of(nodes), graph.outputs_of(nodes));
        let mut forms = Vec::new();
        for &name in inputs.iter().chain(&outputs) {
            let Some((dtype, form)) = graph.dtype(name).zip(graph.values[name].form.as_ref()) else {
                return Verdict::Refused(format!("{name:?} has a type that cannot pass to or from the device"));
            };
            forms.push((name, dtype, form));
        }
        if outputs.is_empty() {
            return Verdict::Refused("nothing reads what it makes".to_owned());
        }
        forms.truncate(inputs.len());
        let shapes = || forms.iter().map(|(_, _, form)| form.shape.as_ref());
        let ranks = if shapes().all(|shape| shape.is_some()) { &RANKS[..1] } else { &RANKS };
        let is_fixed = |shape: &proto::Shape| shape.dimensions.iter().all(|dimension| dimension.size.is_some());
        let sizes = if shapes().all(|shape| shape.is_some_and(is_fixed)) { &SIZES[..1] } else { &SIZES };

        let (mut model, mut refusals) = (Model::new(graph, nodes, &outputs), Vec::new());
        let attempts = sizes.len() * ranks.len();
        for (&size, &rank) in sizes.iter().flat_map(|size| ranks.iter().map(move |rank| (size, rank))) {
            let inputs =
                forms.iter().map(|&(name, dtype, form)| (name, form.element, dtype, stand_in(form, size, rank)));
            match self.attempt(&mut model, &Vec::from_iter(inputs)) {
                Ok(Verdict::Unknown) => {}
                Ok(planned) => return planned,
                // With no stand-ins, what graphrun takes for invalid would fail in the run too.
                Err(error) if error.kind() == ErrorKind::Unsupported || attempts == 1 => refusals.push(error),
                Err(_) => {}
            }
        }
        // A refusal that changes with the size may be the stand-in's fault. Only one of the ranks can be the true one.
        let shares = |error: &graphrun::Error| refusals.iter().filter(|other| reason(other) == reason(error)).count();
        let is_too_large = |error: &&graphrun::Error| error.remedy() == Some(&Remedy::NarrowerFloat);
        if refusals.iter().filter(is_too_large).count() == attempts {
            return Verdict::TooLarge(reason(&refusals[0]));
        }
        match refusals.iter().find(|error| 2 * shares(error) >= sizes.len()) {
            Some(error) => Verdict::Refused(reason(error)),
            None => Verdict::Unknown,
        }
    }

    fn attempt<'a>(
        &self,
        model: &mut Model<'a>,
        inputs: &[(&'a str, i32, DType, Vec<usize>)],
    ) -> graphrun::Result<Verdict> {
        let dimension = |&size: &usize| proto::Dimension { size: Some(size as i64), name: String::new() };
        model.declare(inputs.iter().map(|(name, element, _, shape)| {
            let shape = Some(proto::Shape { dimensions: shape.iter().map(dimension).collect() });
            (*name, proto::TensorType { element: *element, shape })
        }));
        let graph = model.load(self.options, |weight| Lent(weight.data, weight.len))?;
        let planned = |given: &Tensors| {
            let (plan, info) = (graph.plan_for(self.target, given)?, graph.info_for(given));
            let outputs = info.outputs().iter().filter_map(|output| Some(bytes(output.dtype()?, output.shape()?)));
            let transferred = inputs.iter().map(|(_, _, dtype, shape)| bytes(*dtype, shape)).chain(outputs).sum();
            graphrun::Result::Ok(Verdict::Plans(Box::new(plan), transferred))
        };
        let verdict = planned(&Tensors::new())?;
        let is_input = |name: &str| inputs.iter().any(|input| input.0 == name);
        if !matches!(&verdict, Verdict::Plans(plan, _) if plan.waits_for().is_some_and(is_input)) {
            return Ok(verdict);
        }
        let mut verdict = Verdict::Unknown;
        for value in VALUES {
            let mut given = Tensors::new();
            for (name, _, dtype, shape) in inputs.iter().filter(|input| bytes(DType::U8, &input.3) <= MAX_DECIDING_LEN)
            {
                given.insert(*name, filled(*dtype, shape, value)?);
            }
            match planned(&given) {
                Ok(planned) if matches!(verdict, Verdict::Unknown) => verdict = planned,
                Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
                _ => {}
            }
        }
        Ok(verdict)
    }
}

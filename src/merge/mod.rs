//! Merging adapters into a checkpoint.
//!
//! In planning, `adapter` turns keys into edits, `names` finds their tensors in the `base`, `matching`
//! gathers them into a `recipe` for each, `widening` finds from a `sample` of its rows a type that keeps its change,
//! and `output` and `jobs` say where every byte of the result comes from. `stream` then runs the graphs that `wiring`
//! made, into files that are renamed at the end.

mod adapter;
mod base;
mod codec;
mod companions;
mod delta;
mod dtypes;
mod element;
mod factor;
mod fit;
mod heads;
mod jobs;
mod matching;
mod names;
mod output;
mod placement;
mod planning;
mod recipe;
mod rounding;
mod sample;
mod scales;
mod schedule;
mod stream;
mod summary;
mod tied;
mod widening;
mod wiring;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

pub use summary::MergeSummary;

use crate::error::Result;
use crate::{DType, Device, Graph, Target};
use output::staging::Staging;
use planning::Inputs;
use schedule::Schedule;
use stream::Stream;
use widening::Misses;

/// A request to merge adapters into a safetensors file, a Hugging Face model or pipeline folder, or a GGUF file.
///
/// ```
/// use graphrun::{DType, Device, Merge, Tensor, TensorFile, Tensors};
/// # let folder = tempfile::tempdir().unwrap();
/// # let [base, lora, out] = ["base", "lora", "out"].map(|name| folder.path().join(format!("{name}.safetensors")));
/// Tensors::new().with("fc.weight", Tensor::from_f32(&[2, 2], &[1.0, 0.0, 0.0, 1.0])?).save(&base)?;
/// Tensors::new()
///     .with("fc.lora_A.weight", Tensor::from_f32(&[1, 2], &[1.0, 2.0])?)
///     .with("fc.lora_B.weight", Tensor::from_f32(&[2, 1], &[2.0, 4.0])?)
///     .save(&lora)?;
///
/// let plan = Merge::new(&base, &out).adapter(&lora, 0.5).dtype(DType::F16).convert_all(true).plan()?;
/// plan.run(&Device::open()?)?;
/// assert_eq!(TensorFile::open(&out)?.tensor("fc.weight")?.to_f32(), [2.0, 2.0, 2.0, 5.0]);
/// # Ok::<(), graphrun::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Merge {
    base: PathBuf,
    output: PathBuf,
    adapters: Vec<(PathBuf, f64)>,
    alphas: BTreeMap<PathBuf, f64>,
    dtype: Option<DType>,
    keeps_dtype: bool,
    converts_all: bool,
    renames: Vec<(String, String)>,
    skips: Vec<String>,
    trusts_layout: bool,
}

impl Merge {
    /// A merge that reads `base` and writes `output` in the same format.
    pub fn new(base: impl AsRef<Path>, output: impl AsRef<Path>) -> Self {
        Self {
            base: base.as_ref().to_owned(),
            output: output.as_ref().to_owned(),
            adapters: Vec::new(),
            alphas: BTreeMap::new(),
            dtype: None,
            keeps_dtype: false,
            converts_all: false,
            renames: Vec::new(),
            skips: Vec::new(),
            trusts_layout: false,
        }
    }

    /// Adds an adapter's folder or file, after those already added. A `scale` of 1 applies it as trained.
    pub fn adapter(&mut self, path: impl AsRef<Path>, scale: f64) -> &mut Self {
        self.adapters.push((path.as_ref().to_owned(), scale));
        self
    }

    /// States the alpha of `adapter`, for those of its modules that have none. Their scale is alpha over their rank.
    ///
    /// PEFT's weights need this when their config is lost. The path is the one given to [`adapter`](Self::adapter).
    pub fn alpha(&mut self, adapter: impl AsRef<Path>, alpha: f64) -> &mut Self {
        self.alphas.insert(adapter.as_ref().to_owned(), alpha);
        self
    }

    /// Stores the tensors that adapters change as `dtype`.
    ///
    /// By default each keeps its type, unless that would round much of its change away or clip it.
    pub fn dtype(&mut self, dtype: DType) -> &mut Self {
        self.dtype = Some(dtype);
        self
    }

    /// Whether, with no [`dtype`](Self::dtype), a tensor keeps its type even where that rounds its change away.
    pub fn keep_dtype(&mut self, keeps_dtype: bool) -> &mut Self {
        self.keeps_dtype = keeps_dtype;
        self
    }

    /// Whether [`dtype`](Self::dtype) also applies to the weights that no adapter changes.
    pub fn convert_all(&mut self, converts_all: bool) -> &mut Self {
        self.converts_all = converts_all;
        self
    }

    /// Replaces the text `from` by `to` wherever an adapter's key has it, after the renames already added.
    pub fn rename(&mut self, from: &str, to: &str) -> &mut Self {
        self.renames.push((from.to_owned(), to.to_owned()));
        self
    }

    /// Leaves out every key in which the regular expression `pattern` finds a match, before any rename.
    pub fn skip(&mut self, pattern: &str) -> &mut Self {
        self.skips.push(pattern.to_owned());
        self
    }

    /// Vouches that a GGUF base of an unknown architecture has the names and the row order that were trained.
    ///
    /// llama.cpp's usual names, such as `blk.0.attn_q`, count as kept. If rows were reordered, the result is wrong.
    pub fn trust_layout(&mut self, trusts_layout: bool) -> &mut Self {
        self.trusts_layout = trusts_layout;
        self
    }

    /// Matches every key, checks every shape and chooses every type. This needs no device, and writes nothing.
    pub fn plan(&self) -> Result<MergePlan> {
        let inputs = Inputs::open(self)?;
        Ok(MergePlan { schedule: inputs.schedule(&Misses::new())?, inputs })
    }

    fn may_widen(&self) -> bool {
        self.dtype.is_none() && !self.keeps_dtype
    }
}

/// A merge in which every key has found its tensor, and every byte of the output has its place.
///
/// ```
/// use std::ops::ControlFlow;
/// use graphrun::{Device, Merge, Target};
/// # use graphrun::{Tensor, Tensors};
/// # let folder = tempfile::tempdir().unwrap();
/// # let [base, adapter, out] = ["base", "lora", "out"].map(|name| folder.path().join(format!("{name}.safetensors")));
/// # Tensors::new().with("fc.weight", Tensor::from_f32(&[1, 2], &[1.0; 2])?).save(&base)?;
/// # Tensors::new().with("fc.diff", Tensor::from_f32(&[1, 2], &[1.0; 2])?).save(&adapter)?;
/// let plan = Merge::new(base, &out).adapter(adapter, 1.0).plan()?;
/// plan.check(&Target::portable())?;
/// for (graph, tensors) in plan.graphs() {
///     println!("// {tensors:?}\n{}", graph.text());
/// }
///
/// let (device, total) = (Device::open()?, plan.summary().bytes());
/// let give_up_halfway = |done| if 2 * done < total { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
/// assert!(plan.run_with(&device, &device.target(), give_up_halfway).is_err() && !out.exists());
/// # Ok::<(), graphrun::Error>(())
/// ```
pub struct MergePlan {
    inputs: Inputs,
    schedule: Schedule,
}

impl MergePlan {
    /// What a run will change.
    pub fn summary(&self) -> &MergeSummary {
        &self.schedule.summary
    }

    /// Each distinct graph, with the names of the tensors that it makes. A large tensor takes several runs.
    pub fn graphs(&self) -> impl Iterator<Item = (&Graph, Vec<&str>)> {
        self.schedule.jobs.batches.values().map(|batch| (&batch.graph, self.schedule.tensors(batch)))
    }

    /// Plans every graph for `target`, as a run does before it writes anything.
    pub fn check(&self, target: &Target) -> Result<()> {
        self.schedule.plans(target).map(drop)
    }

    /// Writes the output and syncs it to the disk: whole, or not at all. An existing file of that name is replaced.
    ///
    /// If a tensor needs a wider type than the plan foresaw, the output is made again, and the summary says so.
    pub fn run(&self, device: &Device) -> Result<MergeSummary> {
        self.run_with(device, &device.target(), |_| ControlFlow::Continue(()))
    }

    /// The same, narrowed to `target`. `progress` is told how many bytes are done, and cancels by breaking.
    pub fn run_with(
        &self,
        device: &Device,
        target: &Target,
        mut progress: impl FnMut(u64) -> ControlFlow<()> + Send,
    ) -> Result<MergeSummary> {
        let (mut misses, planned_bytes) = (Misses::new(), self.summary().bytes());
        let mut widened = None;
        // Each round widens some tensor, and none can be widened more than three times.
        let (staging, summary) = loop {
            let schedule: &Schedule = widened.as_ref().unwrap_or(&self.schedule);
            let plans = schedule.plans(target)?;
            let staging = Staging::create(&self.inputs.destination, &schedule.files)?;
            // After the first round, progress has reached its total, and never goes back.
            let mut report = |bytes| progress(if misses.is_empty() { bytes } else { planned_bytes });
            let measurements = Stream::new(schedule, &staging, &mut report).run(&plans, device, target)?;
            let missed = widening::misses(&schedule.recipes, &measurements.tensors);
            if missed.is_empty() || !self.inputs.request.may_widen() {
                break (staging, schedule.conclude(measurements)?);
            }
            // Planning would take its folder for one that another merge has left.
            drop(staging);
            misses.extend(missed);
            widened = Some(self.inputs.schedule(&misses)?);
        };
        staging.sync()?;
        // A disk may take longer than the merge did, and the user may have given up meanwhile.
        stream::proceed(progress(planned_bytes))?;
        staging.finish()?;
        Ok(summary)
    }
}

impl fmt::Debug for MergePlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MergePlan").field("output", &self.inputs.destination.path).finish_non_exhaustive()
    }
}

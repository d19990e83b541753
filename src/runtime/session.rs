//! [`Session`]: one graph on one device, for inputs of any shapes.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::bound::BoundRun;
use super::check;
use super::device::Device;
use super::executor::Executor;
use super::input::{self, Input};
use super::replay::{Replay, Staged, StagedOutputs};
use super::run::Run;
use super::state::States;
use super::tensor::DeviceTensor;
use super::timing::{self, Timing};
use crate::error::{Result, invalid};
use crate::graph::{Facts, Graph};
use crate::plan::Plan;
use crate::reference::Comparison;
use crate::size::Shape;
use crate::target::Target;
use crate::target::problem::Problem;
use crate::tensor::{DType, Element, Tensor, Tensors};

/// A graph on a device. A plan serves a whole class of sizes once those have been seen to change, and all its plans
/// share weights, state and memory.
///
/// A session can be sent to another thread, and sessions on several threads can share a device.
///
/// ```
/// use graphrun::{Device, Graph, Session, Target, Tensor, Tensors};
/// let graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: ["n"]) },
///                              nodes: { "total": Sum(x: "x") }, outputs: ["total"])"#)?;
/// let mut session = Session::with_target(&Device::open()?, &graph, &Target::portable())?;
/// session.limit_plans(4).split_submissions(Some(10_000_000_000)).on_progress(|done, total| println!("{done} of {total}"));
/// for n in [3, 5] {
///     let inputs = Tensors::new().with("x", Tensor::from_f32(&[n], &vec![1.0; n])?);
///     assert_eq!(session.plan(&inputs)?.steps().len(), 1);
///     assert_eq!(session.run(&inputs)?["total"].to_f32(), [n as f32]);
/// }
/// # Ok::<(), graphrun::Error>(())
/// ```
pub struct Session {
    pub(super) executor: Executor,
    pub(super) device: Device,
    downloads_outputs: bool,
}

impl Session {
    /// A session that uses all that `device` can do. Nothing is planned or loaded until it is needed.
    pub fn new(device: &Device, graph: &Graph) -> Result<Self> {
        Self::with_target(device, graph, &device.target())
    }

    /// A session that uses only what both `device` and `target` can do.
    pub fn with_target(device: &Device, graph: &Graph, target: &Target) -> Result<Self> {
        graph.check_supported()?;
        let executor = Executor::new(&device.engine, graph, target.narrowed(&device.caps));
        Ok(Self { executor, device: device.clone(), downloads_outputs: true })
    }

    /// Keeps at most this many plans for each stage, dropping the least recently used. The default is 64.
    /// Those that were [prepared](Self::prepare) for ranges do not count.
    pub fn limit_plans(&mut self, count: usize) -> &mut Self {
        self.executor.plans.limit = count.max(1);
        self.executor.plans.evict(self.executor.plans.limit);
        self
    }

    /// Cuts each run into submissions of about this many operations, for a GPU that also drives a display.
    pub fn split_submissions(&mut self, operations: Option<u64>) -> &mut Self {
        self.executor.budget = operations;
        self.executor.plans.all().for_each(Replay::forget_commands);
        self
    }

    /// Has `report` called, while weights are uploaded, with the bytes done and the bytes in all.
    pub fn on_progress(&mut self, report: impl FnMut(u64, u64) + Send + 'static) -> &mut Self {
        self.executor.constants.progress = Some(Box::new(report));
        self
    }

    /// Whether a [submitted](Self::submit) run also brings its outputs to the host, as it does by default.
    /// If not, they are fetched when they are read.
    pub fn download_outputs(&mut self, downloads: bool) -> &mut Self {
        self.downloads_outputs = downloads;
        self
    }

    /// Keeps on the device even the weights that only load steps read, such as those that a LoRA is added to at load.
    /// That takes their memory twice, and saves reading them again when [other weights change](Self::set_weights).
    pub fn keep_weights(&mut self, keeps: bool) -> &mut Self {
        self.executor.constants.keeps_sources = keeps;
        self
    }

    /// Takes the weights `name` from another file from now on. The state stays, as do the other weights on the device.
    pub fn set_weights(&mut self, name: &str, path: impl AsRef<Path>) -> Result<&mut Self> {
        self.executor.graph.set_weights(name, path)?;
        self.executor.plans.outdate();
        Ok(self)
    }

    /// A flag with which another thread can cut its work short. While that is set, the session fails before the next
    /// weight that it would load, the next run or replay, and the next step that it would check.
    ///
    /// ```
    /// use graphrun::{Device, Graph, Session, Tensors};
    /// let mut session = Session::new(&Device::open()?, &Graph::load("graphs/lora_merge.ron")?)?;
    /// session.cancellation().store(true, std::sync::atomic::Ordering::Relaxed);
    /// assert!(session.bench(&Tensors::new(), std::time::Duration::from_secs(3600)).is_err());
    /// session.wait_idle()?;
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn cancellation(&self) -> Arc<AtomicBool> {
        self.executor.engine.cancellation.clone()
    }

    /// Waits for a run that was [submitted](Self::submit) and dropped, if the device is still working on one.
    pub fn wait_idle(&mut self) -> Result<()> {
        self.executor.wait_idle()
    }

    /// The graph that it runs.
    pub fn graph(&self) -> &Graph {
        &self.executor.graph
    }

    /// Whether it has a plan for inputs like these, so that a run would start at once.
    pub fn has_plan(&self, inputs: &[(&str, Input)]) -> bool {
        self.executor.plans.has_first(&Facts::new(&Vec::from_iter(self.executor.states.caches.forms(inputs)), &[]))
    }

    /// The plan for inputs like these, made ready to run: pipelines built, weights loaded, commands recorded.
    /// Where shapes depend on data, it is that of the first stage.
    pub fn plan(&mut self, inputs: &Tensors) -> Result<&Plan> {
        self.plan_for(&input::listed(inputs, &[]))
    }

    /// The same, for inputs as [`submit`](Self::submit) takes them.
    pub fn plan_for(&mut self, inputs: &[(&str, Input)]) -> Result<&Plan> {
        self.executor.for_each_stage(inputs, Staged::default(), |_, _| Ok(ControlFlow::Break(())))?;
        Ok(self.executor.replay().plan())
    }

    /// The same, and if the graph has [ranges](Graph::set), it makes every plan that those need, and no run within them then plans or
    /// compiles its first stage. The `inputs` may then be empty, or settle the dimensions that have no range.
    ///
    /// ```
    /// use graphrun::{Device, Graph, Session, Tensor, Tensors};
    /// let mut graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: ["n"]) },
    ///                                  nodes: { "y": Neg(x: "x") }, outputs: ["y"])"#)?;
    /// let mut session = Session::new(&Device::open()?, graph.set("n", "5..64")?)?;
    /// session.prepare(&[])?;
    /// for n in 5..=64 {
    ///     session.run(&Tensors::new().with("x", Tensor::from_f32(&[n], &vec![1.0; n])?))?;
    /// }
    /// assert_eq!(session.plans_made(), [2]);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn prepare(&mut self, inputs: &[(&str, Input)]) -> Result<&Plan> {
        if !self.executor.graph.has_ranges() {
            return self.plan_for(inputs);
        }
        self.executor.prepare_ranges(inputs)?;
        Ok(self.executor.replay().plan())
    }

    /// How many plans it has made so far for each stage of its graph.
    pub fn plans_made(&self) -> &[usize] {
        &self.executor.plans.made
    }

    /// The plan of each stage that the latest run went through. There is one, unless shapes depend on data.
    pub fn stages(&self) -> impl Iterator<Item = &Plan> {
        self.executor.plans.of_run().map(Replay::plan)
    }

    /// Runs the graph and returns all of its outputs.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors> {
        self.execute(inputs, &[])?;
        self.finished()?.read_outputs()
    }

    /// Runs the graph on inputs from the host and from the device, and leaves the outputs where they are.
    pub fn execute(&mut self, inputs: &Tensors, on_device: &[(&str, &DeviceTensor)]) -> Result<()> {
        self.start(&input::listed(inputs, on_device), inputs, Staged::default())?.wait()
    }

    /// Starts a run, and returns once its inputs have been copied. At sizes that it has had lately, it allocates nothing.
    ///
    /// It waits only for all but the last of several stages or [submissions](Self::split_submissions).
    ///
    /// ```
    /// use graphrun::{Device, Graph, Session, TensorRef};
    /// let graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) },
    ///                              nodes: { "y": Neg(x: "x") }, outputs: ["y"])"#)?;
    /// let (mut session, mut y) = (Session::new(&Device::open()?, &graph)?, [0.0f32; 2]);
    /// let inputs = [("x", TensorRef::new(&[2], &[1.0f32, 2.0])?.into())];
    /// let mut run = session.submit(&inputs)?;
    /// while !run.is_done() && !run.wait_for(std::time::Duration::from_millis(1)) { /* other work */ }
    /// run.wait()?;
    /// session.output_into("y", &mut y)?;
    /// assert!(y == [-1.0, -2.0] && session.output_shape("y")? == [2] && session.has_plan(&inputs));
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn submit(&mut self, inputs: &[(&str, Input)]) -> Result<Run<'_>> {
        let outputs = if self.downloads_outputs { StagedOutputs::All } else { StagedOutputs::None };
        self.start(inputs, &Tensors::new(), Staged { large_inputs: true, outputs })
    }

    fn start(&mut self, inputs: &[(&str, Input)], owned: &Tensors, staged: Staged) -> Result<Run<'_>> {
        self.executor.start(inputs, owned, staged)?;
        self.executor.plans.is_awaited = true;
        Ok(Run { plans: &mut self.executor.plans })
    }

    /// A [`Run`] that was dropped before anything waited for it, for a caller that cannot hold the borrow meanwhile.
    pub fn submitted_run(&mut self) -> Option<Run<'_>> {
        let plans = &mut self.executor.plans;
        plans.is_awaited.then_some(Run { plans })
    }

    /// Plans a run that reads `inputs` and writes `outputs` where they lie. Each must have exactly its dtype and shape,
    /// and an output may not overlap any other of them.
    ///
    /// ```
    /// use graphrun::{Device, DeviceTensor, Graph, Session, Tensor};
    /// let device = Device::open()?;
    /// let graph = Graph::parse(r#"(version: 1, inputs: { "x": (dtype: F32, shape: [2]) },
    ///                              nodes: { "y": Neg(x: "x") }, outputs: ["y"])"#)?;
    /// let x = DeviceTensor::upload(&device, &Tensor::from_f32(&[2], &[1.0, 2.0])?)?;
    /// let y = DeviceTensor::upload(&device, &Tensor::from_f32(&[2], &[0.0; 2])?)?;
    /// let mut bound = Session::new(&device, &graph)?.bind(&[("x", &x)], &[("y", &y)])?;
    /// bound.submit()?;
    /// bound.finish()?;
    /// assert_eq!((y.download()?.to_f32(), bound.plan().steps().len()), (vec![-1.0, -2.0], 1));
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn bind(&mut self, inputs: &[(&str, &DeviceTensor)], outputs: &[(&str, &DeviceTensor)]) -> Result<BoundRun> {
        BoundRun::new(&mut self.executor, inputs, outputs)
    }

    /// One output of the last run, copied to the host.
    pub fn output(&mut self, name: &str) -> Result<Tensor> {
        let index = self.executor.output_index(name)?;
        self.finished()?.read_output(index)
    }

    /// Copies one output of the last run into `values`, as [`TensorRef::copy_to`](crate::TensorRef::copy_to) does.
    pub fn output_into<T: Element>(&mut self, name: &str, values: &mut [T]) -> Result<()> {
        self.output_into_bytes(name, T::DTYPE, bytemuck::cast_slice_mut(values))
    }

    /// The same for elements of a `dtype` that is known only at run time, in `bytes` of any alignment.
    pub fn output_into_bytes(&mut self, name: &str, dtype: DType, bytes: &mut [u8]) -> Result<()> {
        let index = self.executor.output_index(name)?;
        let outcome = self.finished()?.read_output_into(index, dtype, bytes);
        outcome.map_err(|error| error.context(format_args!("output {name:?}")))
    }

    /// The shape of one output of the last run.
    pub fn output_shape(&mut self, name: &str) -> Result<&[usize]> {
        let index = self.executor.output_index(name)?;
        Ok(&self.finished()?.plan().outputs[index].shape)
    }

    /// Its dtype.
    pub fn output_dtype(&mut self, name: &str) -> Result<DType> {
        let index = self.executor.output_index(name)?;
        Ok(self.finished()?.plan().outputs[index].dtype)
    }

    /// One output of the last run, copied within the device so that later runs leave it alone.
    pub fn device_output(&mut self, name: &str) -> Result<DeviceTensor> {
        Ok(self.device_outputs(&[name])?.remove(0))
    }

    /// Several of them, in one submission.
    pub fn device_outputs(&mut self, names: &[&str]) -> Result<Vec<DeviceTensor>> {
        let indices = names.iter().map(|name| self.executor.output_index(name)).collect::<Result<Vec<_>>>()?;
        self.finished()?.loaded.copy_outputs(&indices)
    }

    /// Runs the graph once, and judges each of its steps against the CPU reference, on that step's own inputs.
    ///
    /// It gives a verdict on each output, and on each state at fault. One also fails if it holds NaN or an infinity
    /// that a node has made. The outputs can be read afterwards.
    ///
    /// ```
    /// use graphrun::{Device, Graph, Session, Tensors};
    /// let mut session = Session::new(&Device::open()?, &Graph::load("graphs/lora_merge.ron")?)?;
    /// for verdict in session.check(&Tensors::new())? {
    ///     assert!(verdict.passes(), "the first fault is in {:?}", verdict.node());
    /// }
    /// assert_eq!(session.output("merged")?.shape(), [512, 256]);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn check(&mut self, inputs: &Tensors) -> Result<Vec<Comparison>> {
        check::run(&mut self.executor, inputs, None)
    }

    /// Those of `problems` whose kernels do not match the reference.
    pub(crate) fn wrong_kernels(&mut self, inputs: &Tensors, problems: &[Problem]) -> Result<Vec<Problem>> {
        let mut passes = |problems| {
            Result::Ok(check::run(&mut self.executor, inputs, Some(problems))?.iter().all(Comparison::matches))
        };
        let mut wrong = Vec::new();
        if !passes(problems)? {
            for problem in problems {
                if !passes(std::slice::from_ref(problem))? {
                    wrong.push(*problem);
                }
            }
        }
        Ok(wrong)
    }

    /// Replays the graph on `inputs` for about `duration`, and times that. Every replay runs its `Store`s, but the state
    /// is left as after one run. The times of several [stages](Self::stages) are added up.
    pub fn bench(&mut self, inputs: &Tensors, duration: Duration) -> Result<Timing> {
        self.execute(inputs, &[])?;
        let state = self.executor.replay().loaded.read_states()?;
        let timing = timing::measure(&mut self.executor, duration)?;
        self.executor.replay().loaded.write_states(&state)?;
        Ok(timing)
    }

    /// The same, for a session whose state is of no use and may be too large to copy each time.
    pub(super) fn bench_losing_state(&mut self, inputs: &Tensors, duration: Duration) -> Result<Timing> {
        self.execute(inputs, &[])?;
        timing::measure(&mut self.executor, duration)
    }

    /// The path of each state, such as `all[3].keys`.
    ///
    /// ```
    /// use graphrun::{Device, Graph, Session, Tensor, Tensors};
    /// let graph = Graph::parse(r#"(version: 1, state: { "count": (dtype: I32, shape: [1]) },
    ///     nodes: { "next": Add(a: "count", b: 1), "kept": Store(into: "count", x: "next", axis: 0, at: 0) },
    ///     outputs: ["kept"])"#)?;
    /// let mut session = Session::new(&Device::open()?, &graph)?;
    /// assert_eq!(session.state_paths()?, ["count"]);
    /// session.write_state("count", &Tensor::from_i32(&[1], &[41])?)?;
    /// assert_eq!(session.run(&Tensors::new())?["kept"].to_i32(), [42]);
    /// session.reset_state()?;
    /// assert_eq!(session.read_state("count")?.to_i32(), [0]);
    /// # Ok::<(), graphrun::Error>(())
    /// ```
    pub fn state_paths(&mut self) -> Result<Vec<String>> {
        Ok(self.declared_states()?.paths().map(str::to_owned).collect())
    }

    /// A copy of one state. Like a run, it refuses one that a failed run has left half written.
    pub fn read_state(&mut self, path: &str) -> Result<Tensor> {
        self.wait_idle()?;
        let engine = self.executor.engine.clone();
        self.declared_states()?.read(&engine, path)
    }

    /// Replaces the whole of one state, after any run in flight. A float tensor is converted to the state's dtype.
    pub fn write_state(&mut self, path: &str, tensor: &Tensor) -> Result<()> {
        self.wait_idle()?;
        self.declared_states()?.write(path, tensor)
    }

    /// Sets every state to zero, and empties those of [paired](Graph::pair) inputs, after any run in flight.
    pub fn reset_state(&mut self) -> Result<()> {
        self.wait_idle()?;
        self.executor.states.reset(&self.executor.engine)
    }

    /// The states, which before any plan are found by trying the graph on its smallest inputs.
    fn declared_states(&mut self) -> Result<&mut States> {
        let Executor { plans, states, graph, engine, .. } = &mut self.executor;
        if plans.all().next().is_none() && !states.has_declared() {
            let advice = "call Session::plan first, with inputs of the right shapes";
            let ir = graph.smallest().map_err(|error| error.help(advice))?;
            for (_, node) in ir.nodes().filter(|(_, node)| node.is_state()) {
                states.declare(engine, &node.name, node.dtype, &node.shape().current())?;
            }
        }
        Ok(states)
    }

    fn finished(&mut self) -> Result<&mut Replay> {
        let has_outputs = self.executor.plans.has_outputs;
        let last = self.executor.plans.last_replay().filter(|_| has_outputs);
        last.ok_or_else(|| invalid!("there are no outputs to read until a run has succeeded"))
    }

    /// For tests that spoil a plan on purpose.
    #[cfg(test)]
    pub(crate) fn replace_plan(&mut self, plan: Plan) -> Result<()> {
        self.executor.use_plan(plan)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("graph", self.graph()).field("device", &self.device).finish_non_exhaustive()
    }
}

//! [`Session`]: one graph on one device, for inputs of any shapes.

use std::fmt;
use std::time::Duration;

use indexmap::IndexMap;

use super::check;
use super::constants::Constants;
use super::device::Device;
use super::replay::Replay;
use super::signature::Signature;
use super::state::States;
use super::tensor::DeviceTensor;
use super::timing::{self, Timing};
use crate::error::{Error, ErrorKind, Remedy, Result, invalid};
use crate::graph::Graph;
use crate::plan::{self, Placement, Plan};
use crate::reference::{self, Comparison};
use crate::target::Target;
use crate::tensor::{Given, Tensor, Tensors};
use crate::text;

const DEFAULT_PLAN_LIMIT: usize = 8;

/// A graph on a device. It plans once for each set of input shapes, and all its plans share weights and state.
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
    /// The most recently used is last.
    replays: Vec<(Signature<'static>, Replay)>,
    /// Whether the last of them holds the outputs of a run that succeeded.
    has_outputs: bool,
    constants: Constants,
    states: States,
    graph: Graph,
    target: Target,
    plan_limit: usize,
    submission_budget: Option<u64>,
    device: Device,
}

impl Session {
    /// A session that uses all that `device` can do. Nothing is planned or loaded until it is needed.
    pub fn new(device: &Device, graph: &Graph) -> Result<Self> {
        Self::with_target(device, graph, &device.target())
    }

    /// A session that uses only what both `device` and `target` can do.
    pub fn with_target(device: &Device, graph: &Graph, target: &Target) -> Result<Self> {
        Ok(Self {
            replays: Vec::new(),
            has_outputs: false,
            constants: Constants::default(),
            states: States::default(),
            graph: graph.clone(),
            target: target.narrowed(&device.caps),
            plan_limit: DEFAULT_PLAN_LIMIT,
            submission_budget: None,
            device: device.clone(),
        })
    }

    /// Keeps at most this many plans, each with its own arena, dropping the least recently used. The default is 8.
    pub fn limit_plans(&mut self, count: usize) -> &mut Self {
        self.plan_limit = count.max(1);
        self.drop_plans_beyond(self.plan_limit);
        self
    }

    /// Cuts each run into submissions of about this many operations, for a GPU that also drives a display.
    pub fn split_submissions(&mut self, operations: Option<u64>) -> &mut Self {
        self.submission_budget = operations;
        self.replays.iter_mut().for_each(|(_, replay)| replay.forget_recording());
        self
    }

    /// Has `report` called, while weights are uploaded, with the bytes done and the bytes in all.
    pub fn on_progress(&mut self, report: impl FnMut(u64, u64) + Send + 'static) -> &mut Self {
        self.constants.progress = Some(Box::new(report));
        self
    }

    /// The plan for inputs like these, made ready to run: pipelines built, weights loaded, commands recorded.
    pub fn plan(&mut self, inputs: &Tensors) -> Result<&Plan> {
        self.prepare(inputs, &[]).map(|replay| &replay.plan)
    }

    /// Runs the graph and returns all of its outputs.
    pub fn run(&mut self, inputs: &Tensors) -> Result<Tensors> {
        self.execute(inputs, &[])?;
        self.finished()?.read_outputs()
    }

    /// Runs the graph on inputs from the host and from the device, and leaves the outputs where they are.
    pub fn execute(&mut self, inputs: &Tensors, resident: &[(&str, &DeviceTensor)]) -> Result<()> {
        let replay = self.prepare(inputs, resident)?;
        replay.write_inputs(
            |name| inputs.get(name),
            |name| resident.iter().find(|input| input.0 == name).map(|input| input.1),
        )?;
        replay.run()?;
        self.has_outputs = true;
        Ok(())
    }

    /// One output of the last run, copied to the host.
    pub fn output(&mut self, name: &str) -> Result<Tensor> {
        let index = self.output_index(name)?;
        self.finished()?.read_output(index)
    }

    /// One output of the last run, copied within the device so that later runs leave it alone.
    pub fn device_output(&mut self, name: &str) -> Result<DeviceTensor> {
        let index = self.output_index(name)?;
        self.finished()?.copy_output(index)
    }

    /// Runs the graph once, and judges each of its steps against the CPU reference, on that step's own inputs.
    ///
    /// It gives a verdict on each output, and on each state at fault. The outputs can be read afterwards.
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
        let ir = self.graph.inline(&Signature::of(inputs, &[])?.given())?.pruned();
        // The device's refusal says more than the host's.
        plan::plan(&ir, &self.target)?;
        reference::check_room(&ir)?;
        self.prepare(inputs, &[])?;
        let (_, replay) = self.replays.last_mut().expect("a replay has just been prepared");
        let verdicts =
            check::run_and_judge(&ir, inputs, replay, &mut self.constants, &self.states, self.submission_budget)?;
        self.has_outputs = true;
        Ok(verdicts)
    }

    /// Replays the graph on `inputs` for about `duration`, and times that. Every replay runs its `Store`s.
    pub fn bench(&mut self, inputs: &Tensors, duration: Duration) -> Result<Timing> {
        self.execute(inputs, &[])?;
        let budget = self.submission_budget;
        timing::measure(self.finished()?, budget, duration)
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

    /// A copy of one state.
    pub fn read_state(&mut self, path: &str) -> Result<Tensor> {
        self.declared_states()?.get(path)?.download()
    }

    /// Replaces the whole of one state. A float tensor is converted to the state's dtype.
    pub fn write_state(&mut self, path: &str, tensor: &Tensor) -> Result<()> {
        self.declared_states()?.write(path, tensor)
    }

    /// Sets every state to zero.
    pub fn reset_state(&mut self) -> Result<()> {
        self.states.reset(&self.device.engine)
    }

    /// The states, which before any plan are found by trying the graph on its smallest inputs.
    fn declared_states(&mut self) -> Result<&States> {
        if self.replays.is_empty() && self.states.paths().next().is_none() {
            let ir = self
                .graph
                .smallest()
                .map_err(|error| error.help("call Session::plan first, with inputs of the right shapes"))?;
            for (_, node) in ir.nodes().filter(|(_, node)| node.is_state()) {
                self.states.declare(&self.device.engine, &node.name, node.dtype, node.shape())?;
            }
        }
        Ok(&self.states)
    }

    fn output_index(&self, name: &str) -> Result<usize> {
        let missing = || invalid!("the graph has no output named {name:?}").suggest(name, self.graph.output_names());
        self.graph.output_names().position(|output| output == name).ok_or_else(missing)
    }

    fn finished(&mut self) -> Result<&mut Replay> {
        let last = self.replays.last_mut().filter(|_| self.has_outputs).map(|(_, replay)| replay);
        last.ok_or_else(|| invalid!("there are no outputs to read until a run has succeeded"))
    }

    fn drop_plans_beyond(&mut self, count: usize) {
        self.replays.drain(..self.replays.len().saturating_sub(count));
    }

    /// The recorded replay for these inputs, which becomes the most recently used.
    fn prepare(&mut self, inputs: &Tensors, resident: &[(&str, &DeviceTensor)]) -> Result<&mut Replay> {
        self.has_outputs = false;
        if let Some((name, _)) =
            resident.iter().find(|(_, tensor)| !tensor.buffer.belongs_to(&self.device.engine.context))
        {
            return Err(invalid!("the input {name:?} is on another device"));
        }
        let wanted = Signature::of(inputs, resident)?;
        let entry = match self.replays.iter().position(|(signature, _)| *signature == wanted) {
            Some(index) => self.replays.remove(index),
            None => {
                let replay = self.build(&wanted.given(), inputs)?;
                (wanted.into_owned(), replay)
            }
        };
        // Older plans go only now, once the new one has taken over the constants that they share.
        self.drop_plans_beyond(self.plan_limit - 1);
        let (_, replay) = self.replays.push_mut(entry);
        if replay.command_buffers() == 0 {
            replay.record(self.submission_budget, None)?;
        }
        Ok(replay)
    }

    fn build(&mut self, given: &IndexMap<&str, Given>, inputs: &Tensors) -> Result<Replay> {
        let plan = self.graph.plan_given(&self.target, given)?;
        let has_no_default = |id: usize| matches!(plan.buffers[id].placement, Placement::Input { default: None });
        if let Some(input) =
            plan.inputs.iter().find(|input| has_no_default(input.buffer.0) && !given.contains_key(&*input.name))
        {
            let error = invalid!(
                "the input {:?}, {} {:?}, was not given and has no default",
                input.name,
                input.dtype,
                input.shape
            );
            return Err(error.remedied_by(Remedy::GiveInput(input.name.clone())));
        }
        let needed = text::bytes(plan.device_bytes());
        let built = Replay::new(&self.device.engine, plan, &mut self.constants, &mut self.states, |name| {
            inputs.get(name).is_some()
        });
        match built {
            // The other plans' arenas may be all that is in the way.
            Err(error) if error.kind() == ErrorKind::OutOfMemory && !self.replays.is_empty() => {
                self.replays.clear();
                self.build(given, inputs)
            }
            built => built.map_err(|error: Error| match error.kind() {
                ErrorKind::OutOfMemory => error.note(format!("the graph needs {needed} in all")),
                _ => error,
            }),
        }
    }
}

#[cfg(test)]
impl Session {
    /// Puts `plan` in the place of the last one, for tests that spoil it on purpose.
    pub(crate) fn replace_plan(&mut self, plan: Plan) -> Result<()> {
        let replay = Replay::new(&self.device.engine, plan, &mut self.constants, &mut self.states, |_| false)?;
        self.replays.last_mut().expect("there is a plan to replace").1 = replay;
        Ok(())
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("graph", &self.graph).field("device", &self.device).finish_non_exhaustive()
    }
}

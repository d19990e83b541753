//! A plan with its memory, recorded once and submitted for each run.
//!
//! Small inputs and outputs travel inside that same command buffer, through a mailbox in host
//! memory, so that a decoder's step is one submission. Large ones are staged before and after it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use ash::vk;

use super::commands::{Commands, Launch, encode};
use super::constants::{Constants, upload_bytes};
use super::device::Device;
use super::memory::{Buffer, HostBuffer};
use super::state::States;
use super::tensor::DeviceTensor;
use crate::error::{Result, invalid};
use crate::format::given_as;
use crate::kernel::BufferId;
use crate::plan::{Home, Plan, Port, submissions};
use crate::tensor::Tensor;

const MOST_MAILED_IN: u64 = 64 << 10;
/// Room for the f32 logits of a large vocabulary.
const MOST_MAILED_OUT: u64 = 640 << 10;

/// Timestamps for a recording: at its start and end, or also after each step, which then runs alone.
#[derive(Clone, Copy)]
pub struct Stamps {
    pub pool: vk::QueryPool,
    pub each_step: bool,
}

pub struct Replay {
    submissions: Vec<Commands>,
    pub plan: Plan,
    device: Device,
    launches: Vec<Launch>,
    /// For each of the plan's buffers that runs use: where it is.
    places: HashMap<BufferId, (Arc<Buffer>, u64)>,
    arenas: Vec<Arc<Buffer>>,
    _spill: Option<Arc<Buffer>>,
    mailbox: HostBuffer,
    /// The status words, which are the start of the mailbox.
    statuses: Vec<BufferId>,
    /// For each input: its bytes in the mailbox, if it goes that way.
    input_mail: Vec<Option<Range<usize>>>,
    /// The same for each output.
    output_mail: Vec<Option<Range<usize>>>,
}

impl Replay {
    /// `from_host` says whether an input is given as a host tensor at each run.
    pub fn new(
        device: &Device,
        plan: Plan,
        constants: &mut Constants,
        states: &mut States,
        from_host: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let context = &device.context;
        let mut places: HashMap<_, _> =
            constants.load(device, &plan)?.into_iter().map(|(id, buffer)| (id, (buffer, 0))).collect();
        for Port { name, dtype, shape, buffer, .. } in &plan.states {
            places.insert(*buffer, (states.declare(device, name, *dtype, shape)?, 0));
        }
        for input in &plan.inputs {
            let buffer = Buffer::on_device(context, input.bytes())?;
            if let Home::Input { default: Some(data) } = &plan.buffers[input.buffer.0].home {
                device.stage(|stager| stager.upload(&buffer, &data.tensor(input.dtype, &input.shape)?, drop))?;
            }
            places.insert(input.buffer, (buffer, 0));
        }
        // An empty value has an address too, so there is always one arena.
        let arenas = plan
            .arenas
            .iter()
            .chain(plan.arenas.is_empty().then_some(&0))
            .map(|&bytes| Buffer::on_device(context, bytes));
        let (arenas, mut statuses) = (arenas.collect::<Result<Vec<_>>>()?, Vec::new());
        for (id, buffer) in plan.buffers.iter().enumerate() {
            match buffer.home {
                Home::Arena { arena, offset } => drop(places.insert(BufferId(id), (arenas[arena].clone(), offset))),
                Home::Updated(state) => drop(places.insert(BufferId(id), places[&state].clone())),
                Home::Status(_) => statuses.push(BufferId(id)),
                _ => {}
            }
        }

        let mut mailbox_bytes = 4 * statuses.len();
        let mut mail = |port: &Port, is_mailed: bool| {
            let start = mailbox_bytes.next_multiple_of(64);
            is_mailed.then(|| start..start + port.bytes() as usize).inspect(|bytes| mailbox_bytes = bytes.end)
        };
        let is_mailed_in = |input: &Port| input.bytes() <= MOST_MAILED_IN && from_host(&input.name);
        let input_mail = plan.inputs.iter().map(|input| mail(input, is_mailed_in(input))).collect();
        let output_mail = plan.outputs.iter().map(|output| mail(output, output.bytes() <= MOST_MAILED_OUT)).collect();
        let mut mailbox = HostBuffer::new(context, mailbox_bytes as u64)?;
        mailbox.bytes().fill(0);

        let address = |id: BufferId| match statuses.binary_search(&id) {
            Ok(index) => mailbox.buffer().address + 4 * index as u64,
            Err(_) => places[&id].0.address + places[&id].1,
        };
        let (mut spilled, mut spill_offsets) = (Vec::new(), Vec::new());
        for step in &plan.steps {
            spill_offsets.push(spilled.len() as u64);
            spilled.extend(encode(&step.dispatch.spilled, address));
            spilled.resize(spilled.len().next_multiple_of(8), 0);
        }
        let spill =
            if spilled.is_empty() { None } else { device.stage(|stager| upload_bytes(device, stager, spilled))? };
        let launches = plan.steps.iter().zip(spill_offsets).map(|(step, offset)| {
            let spill = spill.as_ref().map_or(0, |spill| spill.address + offset);
            Ok(Launch::new(device.pipelines.get(&step.dispatch.program)?, &step.dispatch, address, spill))
        });
        let launches = launches.collect::<Result<_>>()?;
        Ok(Self {
            submissions: Vec::new(),
            plan,
            device: device.clone(),
            launches,
            places,
            arenas,
            _spill: spill,
            mailbox,
            statuses,
            input_mail,
            output_mail,
        })
    }

    fn place(&self, port: &Port) -> (&Arc<Buffer>, u64) {
        let (buffer, offset) = &self.places[&port.buffer];
        (buffer, offset + port.offset_bytes)
    }

    /// Records the run anew, as submissions of at most `budget` operations.
    pub fn record(&mut self, budget: Option<u64>, stamps: Option<Stamps>) -> Result<()> {
        self.submissions.clear();
        let (steps, mailbox) = (&self.plan.steps, self.mailbox.buffer());
        let mailed = |ports: &[Port], mail: &[Option<Range<usize>>]| -> Vec<_> {
            let slots = ports.iter().zip(mail).filter_map(|(port, slot)| Some((self.place(port), slot.clone()?)));
            slots
                .map(|((buffer, offset), slot)| ((&**buffer, offset), (mailbox, slot.start as u64), slot.len() as u64))
                .collect()
        };
        let inputs = mailed(&self.plan.inputs, &self.input_mail);
        let outputs = mailed(&self.plan.outputs, &self.output_mail);
        let pieces = submissions::split(steps, budget);

        let mut recorded = Vec::new();
        for (index, submission) in pieces.iter().enumerate() {
            let mut commands = Commands::new(&self.device.context)?;
            commands.begin()?;
            if index == 0 {
                stamps.inspect(|stamps| commands.reset_timestamps(stamps.pool, steps.len() as u32 + 2));
                inputs.iter().for_each(|&(input, slot, bytes)| commands.copy(slot, input, bytes));
                inputs.first().inspect(|_| commands.transfer_barrier());
                stamps.inspect(|stamps| commands.timestamp(stamps.pool, 0));
            }
            for piece in submission {
                let (step, each_step) = (&steps[piece.step], stamps.filter(|stamps| stamps.each_step));
                if piece.workgroups.start == 0 && (step.follows_barrier || each_step.is_some()) {
                    commands.barrier();
                }
                commands.dispatch(&self.launches[piece.step], piece.workgroups.clone());
                let is_done = piece.workgroups.end == step.dispatch.workgroups;
                each_step.filter(|_| is_done).inspect(|stamps| commands.timestamp(stamps.pool, piece.step as u32 + 2));
            }
            if index + 1 == pieces.len() {
                stamps.inspect(|stamps| commands.timestamp(stamps.pool, 1));
                outputs.first().inspect(|_| commands.transfer_barrier());
                outputs.iter().for_each(|&(output, slot, bytes)| commands.copy(output, slot, bytes));
            }
            commands.end()?;
            recorded.push(commands);
        }
        self.submissions = recorded;
        Ok(())
    }

    /// How many command buffers a run submits, or 0 if none is recorded.
    pub fn command_buffers(&self) -> usize {
        self.submissions.len()
    }

    pub fn forget_recording(&mut self) {
        self.submissions.clear();
    }

    /// Sets the inputs that the plan reads, converting host tensors to their dtypes.
    pub fn write_inputs<'a>(
        &mut self,
        host: impl Fn(&str) -> Option<&'a Tensor>,
        resident: impl Fn(&str) -> Option<&'a DeviceTensor>,
    ) -> Result<()> {
        for (input, slot) in self.plan.inputs.iter().zip(&self.input_mail) {
            let buffer = &self.places[&input.buffer].0;
            let converted = |tensor| {
                given_as(tensor, input.dtype, &input.shape)
                    .map_err(|error| error.context(format_args!("input {:?}", input.name)))
            };
            match (resident(&input.name), host(&input.name).map(converted).transpose()?, slot) {
                (Some(tensor), ..) if tensor.dtype() != input.dtype => {
                    return Err(invalid!(
                        "the input {:?} must be {}, but {tensor:?} is on the device",
                        input.name,
                        input.dtype
                    ));
                }
                (Some(tensor), ..) => self.device.stage(|stager| {
                    stager
                        .commands(&[&tensor.buffer, buffer])
                        .map(|commands| commands.copy((&tensor.buffer, 0), (buffer, 0), input.bytes()))
                })?,
                (None, Some(tensor), Some(slot)) => self.mailbox.bytes()[slot.clone()].copy_from_slice(tensor.bytes()),
                (None, Some(tensor), None) => self.device.stage(|stager| stager.upload(buffer, &tensor, drop))?,
                (None, None, _) => {}
            }
        }
        Ok(())
    }

    pub fn run(&mut self) -> Result<()> {
        // Each is waited for before the next, which leaves the display a gap in which to draw.
        self.submissions.iter_mut().try_for_each(|commands| commands.submit().and_then(|()| commands.wait()))?;
        let words = &mut self.mailbox.bytes()[..4 * self.statuses.len()];
        let reported = words.iter().position(|&byte| byte != 0).map(|byte| self.statuses[byte / 4]);
        words.fill(0);
        match reported.map(|status| &self.plan.buffers[status.0].home) {
            Some(Home::Status(error)) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Fills the arena with NaN, so that what a step fails to write cannot be right by chance.
    pub fn poison_arena(&self) -> Result<()> {
        self.device.stage(|stager| {
            let commands = stager.commands(&Vec::from_iter(&self.arenas))?;
            self.arenas.iter().for_each(|arena| commands.fill(arena, u32::MAX));
            Ok(())
        })
    }

    /// Runs one step alone, on the inputs of the last whole run.
    pub fn run_step(&self, step: usize, budget: Option<u64>) -> Result<()> {
        for piece in submissions::split(&self.plan.steps[step..=step], budget).into_iter().flatten() {
            let launch = &self.launches[step];
            self.device
                .stage(|stager| stager.commands(&[]).map(|commands| commands.dispatch(launch, piece.workgroups)))?;
        }
        Ok(())
    }

    /// The device buffer that holds one of the plan's, and the offset there.
    pub fn locate(&self, id: BufferId) -> Option<&(Arc<Buffer>, u64)> {
        self.places.get(&id)
    }

    pub fn read_output(&mut self, index: usize) -> Result<Tensor> {
        let output = &self.plan.outputs[index];
        let bytes = match self.output_mail[index].clone() {
            Some(slot) => self.mailbox.bytes()[slot].to_vec(),
            None => self
                .device
                .stage(|stager| stager.download(self.place(output).0, self.place(output).1, output.bytes()))?,
        };
        Tensor::new(output.dtype, &output.shape, bytes)
    }

    pub fn copy_output(&self, index: usize) -> Result<DeviceTensor> {
        let output = &self.plan.outputs[index];
        let (copy, (buffer, offset)) =
            (DeviceTensor::uninitialised(&self.device, output.dtype, &output.shape)?, self.place(output));
        self.device.stage(|stager| {
            stager
                .commands(&[buffer, &copy.buffer])
                .map(|commands| commands.copy((buffer, offset), (&copy.buffer, 0), output.bytes()))
        })?;
        Ok(copy)
    }
}

//! Putting constants on the device: uploads, then the load steps that pack and fold them.
//!
//! Constants are found by recipe, so all the plans on a device share them. A constant that is only
//! read at load is freed after its last use, and loading leaves no copy on the host. Only a weight that
//! had to be decoded from its file, such as an f64 one, stays there: the graph and its plans share it.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use indexmap::IndexSet;

use super::ahead::AllocatedAhead;
use super::engine::Engine;
use super::staging::Stager;
use crate::error::Result;
use crate::hash;
use crate::kernel::{BufferId, Dispatch, Param};
use crate::plan::{Placement, Plan, Step};
use crate::target::Target;
use crate::tensor::{DType, Tensor};
use crate::vulkan::{Buffer, Launch, lock};

/// Told how many bytes of constants have been uploaded, and how many there are.
pub type Progress = Box<dyn FnMut(u64, u64) + Send>;

/// Buffers that are done with are only freed once the device has caught up, so it is waited for this often.
const MAX_RETIRED_BYTES: u64 = 64 << 20;

/// One session's way of loading.
pub struct Constants {
    /// Another target may round a load step differently, so what it makes is not shared.
    target_hash: u128,
    pub progress: Option<Progress>,
    /// Whether uploaded data stays on the device even if only load steps read it.
    pub keeps_sources: bool,
}

pub type Loaded = HashMap<BufferId, Arc<Buffer>>;

fn buffers_of(dispatch: &Dispatch) -> impl Iterator<Item = BufferId> {
    dispatch.reads.iter().chain(&dispatch.writes).map(|region| region.buffer)
}

fn addressed(dispatch: &Dispatch) -> Vec<BufferId> {
    dispatch.pushed.iter().chain(&dispatch.spilled).filter_map(Param::buffer).collect()
}

fn has_data(plan: &Plan, id: BufferId) -> bool {
    matches!(plan.buffers[id.0].placement, Placement::Constant { data: Some(_), .. })
}

impl Constants {
    pub fn new(target: &Target) -> Self {
        // A table of tuned kernels changes no more than the order of a sum.
        let Target { caps, fuses } = target.clone().without_tuning();
        Self { target_hash: hash::identity((caps, fuses)), progress: None, keeps_sources: false }
    }

    fn recipe(&self, plan: &Plan, id: BufferId) -> Option<u128> {
        let Placement::Constant { recipe, .. } = plan.buffers[id.0].placement else { return None };
        Some(if has_data(plan, id) { recipe } else { recipe ^ self.target_hash })
    }

    /// The constants that runs of `plan` read.
    pub fn load(&mut self, engine: &Engine, plan: &Plan) -> Result<Loaded> {
        let mut wanted = plan.resident_constants();
        if self.keeps_sources {
            wanted.extend((0..plan.buffers.len()).map(BufferId).filter(|&id| has_data(plan, id)));
        }
        self.load_these(engine, plan, wanted)
    }

    /// Any of the constants of `plan`, even those that a run does not read.
    pub fn load_these(&mut self, engine: &Engine, plan: &Plan, resident: BTreeSet<BufferId>) -> Result<Loaded> {
        let cached = |id: &BufferId| Some((*id, lock(&engine.constants).get(&self.recipe(plan, *id)?)?.upgrade()?));
        let mut loaded: Loaded = resident.iter().filter_map(cached).collect();

        // Backwards from what is missing: the steps that make it, and what those read.
        let mut missing: BTreeSet<BufferId> = resident.iter().copied().filter(|id| !loaded.contains_key(id)).collect();
        let (mut steps, mut last_uses) = (Vec::<(&Step, Vec<BufferId>)>::new(), resident.clone());
        for step in plan.load_steps.iter().rev() {
            if step.dispatch.writes.iter().any(|region| missing.contains(&region.buffer)) {
                loaded.extend(step.dispatch.reads.iter().filter_map(|region| cached(&region.buffer)));
                missing.extend(buffers_of(&step.dispatch).filter(|id| !loaded.contains_key(id)));
                steps.push((step, buffers_of(&step.dispatch).filter(|&id| last_uses.insert(id)).collect()));
            }
        }
        let all_steps = steps.iter().map(|(step, _)| *step).chain(&plan.steps);
        engine.pipelines.build_all(all_steps.map(|step| &step.dispatch.program))?;
        if missing.is_empty() {
            return Ok(loaded);
        }

        let total = missing.iter().filter(|&&id| has_data(plan, id)).map(|id| plan.buffers[id.0].bytes).sum();
        let all_bytes = missing.iter().map(|id| plan.buffers[id.0].bytes).sum();
        let uses = steps.iter().rev().flat_map(|(step, _)| addressed(&step.dispatch)).chain(resident.iter().copied());
        let staying: IndexSet<BufferId> = uses.filter(|id| resident.contains(id) && !loaded.contains_key(id)).collect();
        let sizes = staying.into_iter().map(|id| (id, plan.buffers[id.0].bytes)).collect();
        std::thread::scope(|scope| {
            let (ahead, progress) =
                (AllocatedAhead::start(scope, &engine.context, sizes, all_bytes)?, &mut self.progress);
            let mut loader = Loader { engine, plan, loaded: &mut loaded, ahead, progress, done: 0, total, retired: 0 };
            engine.transfer(|stager| {
                steps.iter().rev().try_for_each(|(step, spent)| loader.run(stager, &step.dispatch, spent))?;
                resident.iter().try_for_each(|&id| loader.provide(stager, id))
            })
        })?;
        let mut shared = lock(&engine.constants);
        shared.retain(|_, buffer| buffer.strong_count() > 0);
        for (&id, buffer) in &mut loaded {
            let Some(recipe) = self.recipe(plan, id) else { continue };
            // Another thread may have loaded the same meanwhile.
            match shared.get(&recipe).and_then(Weak::upgrade) {
                Some(first) => *buffer = first,
                None => _ = shared.insert(recipe, Arc::downgrade(buffer)),
            }
        }
        Ok(loaded)
    }
}

struct Loader<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    loaded: &'a mut Loaded,
    ahead: AllocatedAhead,
    progress: &'a mut Option<Progress>,
    done: u64,
    total: u64,
    retired: u64,
}

impl Loader<'_> {
    /// Gives `id` a buffer if it has none, with its data if it is not made by a step.
    fn provide(&mut self, stager: &mut Stager, id: BufferId) -> Result<()> {
        if self.loaded.contains_key(&id) {
            return Ok(());
        }
        self.engine.check_cancellation()?;
        let planned = &self.plan.buffers[id.0];
        let buffer = self.ahead.take(id).map_or_else(|| Buffer::on_device(&self.engine.context, planned.bytes), Ok)?;
        match &planned.placement {
            Placement::Constant { data: Some((data, dtype, shape)), .. } => {
                stager.upload(&buffer, &data.tensor(*dtype, shape)?, |bytes| {
                    self.done += bytes;
                    self.progress.iter_mut().for_each(|progress| progress(self.done, self.total));
                })?
            }
            Placement::Status(_) | Placement::Counters => stager.commands(&[&buffer])?.fill(&buffer, 0),
            _ => {}
        }
        self.loaded.insert(id, buffer);
        Ok(())
    }

    /// Runs a load step, then lets go of the buffers that are `spent`.
    fn run(&mut self, stager: &mut Stager, dispatch: &Dispatch, spent: &[BufferId]) -> Result<()> {
        let addressed = addressed(dispatch);
        addressed.iter().try_for_each(|&id| self.provide(stager, id))?;
        let address = |id| self.loaded[&id].address;
        let mut used: Vec<Arc<Buffer>> = addressed.iter().map(|id| self.loaded[id].clone()).collect();
        let mut spilled = Vec::new();
        dispatch.spilled.iter().for_each(|param| param.encode(address, &mut spilled));
        let spill = upload_bytes(self.engine, stager, spilled)?;
        let pipeline = self.engine.pipelines.get(&dispatch.program)?;

        let launch =
            Launch { pipeline: &pipeline, dispatch, address, spill: spill.as_ref().map_or(0, |spill| spill.address) };
        used.extend(spill);
        stager.commands(&Vec::from_iter(&used))?.dispatch(&launch, 0..dispatch.workgroup_count());
        stager.keep(pipeline);

        for id in addressed {
            if let Placement::Status(error) = &self.plan.buffers[id.0].placement {
                let status = self.loaded.remove(&id).map(|status| stager.download(&status, 0, 4)).transpose()?;
                if status.is_some_and(|status| status != [0; 4]) {
                    return Err(error.clone());
                }
            }
        }
        self.retired +=
            spent.iter().filter_map(|id| self.loaded.remove(id).map(|_| self.plan.buffers[id.0].bytes)).sum::<u64>();
        if self.retired > MAX_RETIRED_BYTES {
            self.retired = 0;
            stager.finish()?;
        }
        Ok(())
    }
}

/// A new buffer that holds `bytes`, unless there are none.
fn upload_bytes(engine: &Engine, stager: &mut Stager, bytes: Vec<u8>) -> Result<Option<Arc<Buffer>>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let buffer = Buffer::on_device(&engine.context, bytes.len() as u64)?;
    stager.upload(&buffer, &Tensor::new(DType::U8, &[bytes.len()], bytes)?, drop)?;
    Ok(Some(buffer))
}

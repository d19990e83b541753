//! Building the pipelines of a plan, and no others: in parallel, once for each device, through the disk cache.

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use ash::vk;
use foldhash::HashMap;

use super::cache::{self, Cache};
use super::context::Context;
use super::features::Feature;
use super::{compiler, failed, lock};
use crate::error::Result;
use crate::kernel::Program;

/// Drivers' compilers recurse deeply, and expect a main thread's stack.
const STACK_BYTES: usize = 16 << 20;

/// Of the pipelines that no plan uses, so many are kept for the next plans and sessions.
const MAX_IDLE: usize = 256;

/// Whoever records it keeps it until those commands have run.
pub struct Pipeline {
    context: Arc<Context>,
    pub(super) raw: vk::Pipeline,
}

type Slot = Arc<Mutex<Option<Arc<Pipeline>>>>;

pub struct Pipelines {
    context: Arc<Context>,
    pub cache: Cache,
    /// Each has a lock of its own, so that threads which want the same pipeline build it once.
    /// With each is the time at which it was last asked for.
    slots: Mutex<HashMap<Arc<Program>, (Slot, Instant)>>,
}

impl Pipelines {
    pub fn new(context: &Arc<Context>, cache_folder: Option<PathBuf>) -> Self {
        Self { context: context.clone(), cache: Cache::new(cache_folder), slots: Mutex::default() }
    }

    /// The pipeline of `program`.
    pub fn get(&self, program: &Arc<Program>) -> Result<Arc<Pipeline>> {
        let slot = {
            let (mut slots, now) = (lock(&self.slots), Instant::now());
            let (slot, last_use) = slots.entry(program.clone()).or_insert_with(|| (Slot::default(), now));
            *last_use = now;
            slot.clone()
        };
        let mut slot = lock(&slot);
        if let Some(pipeline) = &*slot {
            return Ok(pipeline.clone());
        }
        let raw = self.build(program)?;
        Ok(slot.insert(Arc::new(Pipeline { context: self.context.clone(), raw })).clone())
    }

    /// Frees all but the most recent of those that nothing uses.
    pub fn trim(&self) {
        let mut slots = lock(&self.slots);
        if slots.len() <= MAX_IDLE {
            return;
        }
        // A slot that only the map holds is locked by no one.
        let is_idle = |slot: &Slot| {
            Arc::strong_count(slot) == 1 && lock(slot).iter().all(|pipeline| Arc::strong_count(pipeline) == 1)
        };
        let mut idle = Vec::from_iter(
            slots
                .iter()
                .filter(|(_, (slot, _))| is_idle(slot))
                .map(|(program, (_, last_use))| (*last_use, program.clone())),
        );
        idle.sort_by_key(|(last_use, _)| std::cmp::Reverse(*last_use));
        idle.iter().skip(MAX_IDLE).for_each(|(_, program)| _ = slots.remove(program));
    }

    /// Builds those of `programs` that are new, on every core.
    ///
    /// The threads are not rayon's: a caller on one of those would take up other jobs while it waited, and deadlock on
    /// any that wants the lock which it holds on a session.
    pub fn build_all<'a>(&self, programs: impl Iterator<Item = &'a Arc<Program>>) -> Result<()> {
        let new: indexmap::IndexSet<_> = {
            let slots = lock(&self.slots);
            programs.filter(|program| !slots.contains_key(*program)).collect()
        };
        let workers = thread::available_parallelism().map_or(1, usize::from).min(new.len());
        let queue = Mutex::new(new.into_iter());
        let work = || std::iter::from_fn(|| lock(&queue).next()).try_for_each(|program| self.get(program).map(drop));
        thread::scope(|scope| {
            // If no thread can be had, `get` builds each pipeline when it is recorded.
            let spawn = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
            let spawned = Vec::from_iter((0..workers).filter_map(spawn));
            spawned.into_iter().try_for_each(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic)))
        })
    }

    fn build(&self, program: &Program) -> Result<vk::Pipeline> {
        let source = program.source();
        let version = compiler::version_for(program, &self.context.probe);
        let spirv_key = compiler::key(&source, version);
        let spirv = match self.cache.read(spirv_key) {
            Some(spirv) => spirv,
            None => {
                self.context.count(|counts| counts.compilations += 1);
                let spirv = compiler::compile(program, &source, version)?;
                self.cache.write(spirv_key, &spirv);
                spirv
            }
        };
        // Another driver's data is never even looked at, since it has another key.
        let device = &self.context.properties;
        let driver = [device.vendor_id, device.device_id, device.driver_version, usize::BITS].map(u32::to_le_bytes);
        let binary_key = cache::key([&spirv_key.to_le_bytes()[..], driver.as_flattened(), &device.pipeline_cache_uuid]);
        let cached = self.cache.read(binary_key).filter(|binary| is_for_device(binary, device));

        let words: Vec<u32> = spirv.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect();
        let created = self.create(program, &words, cached.as_deref().unwrap_or_default());
        let (pipeline, binary) = created
            .map_err(|result| failed("building a pipeline")(result).note(format!("its kernel is {}", program.label)))?;
        if cached.is_none() {
            self.cache.write(binary_key, &binary);
        }
        self.context.count(|counts| counts.pipelines += 1);
        Ok(pipeline)
    }

    /// The pipeline, and the driver's cache data for it.
    fn create(&self, program: &Program, spirv: &[u32], cached: &[u8]) -> Result<(vk::Pipeline, Vec<u8>), vk::Result> {
        let raw = &self.context.raw;
        // SAFETY: the SPIR-V is shaderc's own, for features that the plan's target has, and `cached` is
        // empty or this driver's own data; both passed their checksums. The two helpers are destroyed
        // only once the pipeline has been made.
        unsafe {
            let module = raw.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(spirv), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
            let mut stage = stage.module(module).name(c"main");
            let mut required = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
            if let Some(size) = program.subgroup_size.filter(|_| self.context.probe.has(Feature::FullSubgroups)) {
                stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
                if self.context.probe.asks_for_subgroup_size {
                    required.required_subgroup_size = size;
                    stage = stage.push_next(&mut required);
                }
            }
            let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(self.context.layout);
            let cache = vk::PipelineCacheCreateInfo::default().initial_data(cached);
            let created = raw.create_pipeline_cache(&cache, None).and_then(|cache| {
                let pipelines = raw.create_compute_pipelines(cache, &[info], None).map_err(|(_, result)| result);
                let binary = raw.get_pipeline_cache_data(cache).unwrap_or_default();
                raw.destroy_pipeline_cache(cache, None);
                Ok((pipelines?[0], binary))
            });
            raw.destroy_shader_module(module, None);
            created
        }
    }
}

/// Whether a pipeline cache's header names `device`.
fn is_for_device(binary: &[u8], device: &vk::PhysicalDeviceProperties) -> bool {
    let fields = [32, 1, device.vendor_id, device.device_id].map(u32::to_le_bytes);
    binary.starts_with(&[fields.as_flattened(), &device.pipeline_cache_uuid].concat())
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        // SAFETY: what has recorded it holds it, and waits for its command buffers before letting go.
        unsafe { self.context.raw.destroy_pipeline(self.raw, None) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_device_or_drivers_data_is_never_passed_on() {
        let device = vk::PhysicalDeviceProperties {
            vendor_id: 7,
            device_id: 9,
            pipeline_cache_uuid: [3; 16],
            ..Default::default()
        };
        let header = [[32, 1, 7, 9].map(u32::to_le_bytes).as_flattened(), &[3; 16]].concat();
        assert!(is_for_device(&header, &device) && !is_for_device(&header[..31], &device));
        for byte in 0..header.len() {
            let mut foreign = header.clone();
            foreign[byte] ^= 1;
            assert!(!is_for_device(&foreign, &device), "byte {byte}");
        }
    }
}

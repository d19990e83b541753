//! AMD's compiler builds every kernel. scripts/test-amd runs these on its driver, and reads what that prints.

use super::programs;
use crate::Target;
use crate::target::Caps;
use crate::vulkan::{self, DeviceOptions, Pipelines};

/// Those of the chip that the driver's shim plays, and its target, which must be the stored one.
fn open() -> (Pipelines, Target) {
    let stored = Target::load(format!("tests/targets/{}.ron", std::env::var("AMDGPU_GPU_ID").unwrap())).unwrap();
    let context = vulkan::open(&DeviceOptions::new()).unwrap();
    // An integrated GPU's share of memory may follow the host's.
    assert_eq!(Caps { memory_bytes: stored.caps.memory_bytes, ..context.caps().clone() }, stored.caps);
    (Pipelines::new(&context, None), stored)
}

#[test]
#[ignore = "needs AMD's driver: scripts/test-amd runs it"]
fn the_kernels_of_models_build() {
    let (pipelines, target) = open();
    for (program, model) in programs::of_models(&target) {
        eprintln!("\nKernel: {} in {model}", program.label);
        pipelines.get(&program).unwrap();
    }
}

#[test]
#[ignore = "needs AMD's driver: scripts/test-amd runs it"]
fn the_kernels_of_selftest_build() {
    let (pipelines, target) = open();
    let programs = programs::of_selftest(&target);
    // Vulkan requires it of a pipeline with full subgroups, and no driver checks.
    for program in &programs {
        assert!(program.threads.is_multiple_of(program.subgroup_size.unwrap_or(1)), "{}", program.label);
    }
    pipelines.build_all(programs.iter()).unwrap();
    eprintln!("{} pipelines of selftest", programs.len());
}

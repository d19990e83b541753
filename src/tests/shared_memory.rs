//! What each kernel declares to the planner as its shared memory, against what its SPIR-V has.

use std::collections::{HashMap, HashSet};

use crate::target::Caps;
use crate::{SelfTest, Target};

/// The size of the variables of the Workgroup storage class. The numbers are SPIR-V's opcodes.
fn workgroup_bytes(spirv: &[u8]) -> u32 {
    let words: Vec<u32> = spirv.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word)).collect();
    // By id: the size of a type or of what a pointer points to, and the value of a constant.
    let (mut numbers, mut total, mut rest) = (HashMap::<u32, u32>::new(), 0, &words[5..]);
    while let Some(head) = rest.first() {
        let (instruction, after) = rest.split_at((head >> 16) as usize);
        let of = |id: &u32| numbers.get(id).copied().unwrap_or(0);
        let defined = match (head & 0xffff, &instruction[1..]) {
            (21 | 22, [id, bits, ..]) => Some((*id, bits / 8)),
            (23, [id, component, count]) => Some((*id, of(component) * count)),
            (28, [id, element, length]) => Some((*id, of(element) * of(length))),
            (30, [id, members @ ..]) => Some((
                *id,
                members
                    .iter()
                    .map(of)
                    .sum::<u32>()
                    .next_multiple_of(members.iter().map(of).max().unwrap_or(4).clamp(1, 16)),
            )),
            (32, [id, _, pointee]) => Some((*id, of(pointee))),
            (43, [_, id, value]) => Some((*id, *value)),
            (59, [pointer, _, 4, ..]) => {
                total += of(pointer);
                None
            }
            _ => None,
        };
        numbers.extend(defined);
        rest = after;
    }
    total
}

#[test]
fn every_kernel_declares_the_shared_memory_that_it_has() {
    let h200 = Target::load("tests/targets/h200.ron").unwrap();
    let khr = Target::new(Caps { quad_matrices: false, ..h200.caps.clone() }).without_workgroup_matrices();
    let targets = [Target::portable(), khr, h200.clone().without_subgroup_matrices(), h200];
    let (mut seen, mut wrong) = (HashSet::new(), Vec::new());
    for case in SelfTest::all() {
        let (graph, inputs) = case.build().unwrap();
        for (target, plan) in targets.iter().filter_map(|target| Some((target, graph.plan_for(target, &inputs).ok()?)))
        {
            for program in plan.load_steps().iter().chain(plan.steps()).map(|step| &step.dispatch.program) {
                if !seen.insert((program.label.clone(), program.shared_bytes, program.subgroup_size)) {
                    continue;
                }
                let actual = workgroup_bytes(&crate::vulkan::compile(program, &program.source()).unwrap());
                // The driver keeps workgroup matrices there too, out of SPIR-V's sight.
                let is_hidden = program.label.contains("coopmat2");
                let least = actual + if is_hidden { target.caps.reserved_shared_bytes() } else { 0 };
                // A little more covers padding and the arrays that only some variants use. Much more would lose kernels.
                if program.shared_bytes < least || (program.shared_bytes > least + least / 10 && !is_hidden) {
                    wrong.push(format!("{} declares {} and has {least}", program.label, program.shared_bytes));
                }
            }
        }
    }
    assert!(seen.len() > 50 && wrong.is_empty(), "{wrong:#?}");
}

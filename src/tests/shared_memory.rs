//! What each kernel declares to the planner as its shared memory, against what its SPIR-V has.

use std::collections::{HashMap, HashSet};

use rspirv::dr::Operand::{IdRef, LiteralBit32, StorageClass};
use rspirv::spirv::Op;
use rspirv::spirv::StorageClass::Workgroup;

use super::programs;
use crate::Target;
use crate::target::Caps;

/// The size of the variables of the Workgroup storage class.
fn workgroup_bytes(spirv: &[u8]) -> u32 {
    // By id: the size of a type or of what a pointer points to, and the value of a constant.
    let (mut numbers, mut total) = (HashMap::<u32, u32>::new(), 0);
    for instruction in rspirv::dr::load_bytes(spirv).unwrap().types_global_values {
        let of = |id: &u32| numbers.get(id).copied().unwrap_or(0);
        let number = match (instruction.class.opcode, &instruction.operands[..]) {
            (Op::TypeInt | Op::TypeFloat, [LiteralBit32(bits), ..]) => bits / 8,
            (Op::TypeVector, [IdRef(component), LiteralBit32(count)]) => of(component) * count,
            (Op::TypeArray, [IdRef(element), IdRef(length)]) => of(element) * of(length),
            (Op::TypeStruct, members) => {
                let sizes = members.iter().map(|member| of(&member.unwrap_id_ref()));
                sizes.clone().sum::<u32>().next_multiple_of(sizes.max().unwrap_or(4).clamp(1, 16))
            }
            (Op::TypePointer, [_, IdRef(pointee)]) => of(pointee),
            (Op::Constant, [LiteralBit32(value)]) => *value,
            (Op::Variable, [StorageClass(Workgroup), ..]) => {
                total += of(&instruction.result_type.unwrap());
                continue;
            }
            _ => continue,
        };
        numbers.insert(instruction.result_id.unwrap(), number);
    }
    total
}

#[test]
fn every_kernel_declares_the_shared_memory_that_it_has() {
    let h200 = Target::load("tests/targets/h200.ron").unwrap();
    let khr = Target::new(Caps { quad_matrices: false, ..h200.caps.clone() }).without_workgroup_matrices();
    let reserved = h200.caps.reserved_shared_bytes();
    let (mut seen, mut wrong) = (HashSet::new(), Vec::new());
    for program in [Target::portable(), khr, h200].iter().flat_map(programs::of_selftest) {
        if !seen.insert((program.label.clone(), program.shared_bytes, program.subgroup_size)) {
            continue;
        }
        let actual =
            workgroup_bytes(&crate::vulkan::compile(&program, &program.source(), ash::vk::API_VERSION_1_3).unwrap());
        // The driver keeps workgroup matrices there too, out of SPIR-V's sight.
        let is_hidden = program.label.contains("coopmat2");
        let least = actual + if is_hidden { reserved } else { 0 };
        // A little more covers padding and the arrays that only some variants use. Much more would lose kernels.
        if program.shared_bytes < least || (program.shared_bytes > least + least / 10 && !is_hidden) {
            wrong.push(format!("{} declares {} and has {least}", program.label, program.shared_bytes));
        }
    }
    assert!(seen.len() > 50 && wrong.is_empty(), "{wrong:#?}");
}

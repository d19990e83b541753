//! What kernels ask of a device that has only what graphrun needs.

use std::collections::HashSet;

use rspirv::dr::Operand;
use rspirv::spirv::Capability;

use super::programs;
use crate::Target;
use crate::target::Caps;

const ALLOWED: [Capability; 5] = [
    Capability::Shader,
    Capability::PhysicalStorageBufferAddresses,
    Capability::StorageBuffer16BitAccess,
    Capability::GroupNonUniform,
    Capability::GroupNonUniformShuffle,
];

/// GLSL lets some built-in functions bring in 64-bit integers with no extension to show for it.
#[test]
fn no_kind_of_kernel_has_a_capability_above_the_floor() {
    let phone = Target::load("tests/targets/mali-g78.ron").unwrap();
    let phone = Target::new(Caps { byte_storage: false, max_tensor_bytes: 3 << 30, ..phone.caps });
    let mut kinds = HashSet::new();
    for program in programs::of_selftest(&phone).into_iter().chain(programs::of_models(&phone).into_keys()) {
        let includes =
            Vec::from_iter(program.prelude.lines().filter(|line| line.starts_with("#include")).map(str::to_owned));
        if !kinds.insert((program.label.clone(), program.parts.clone(), includes)) {
            continue;
        }
        let spirv = crate::vulkan::compile(&program, &program.source(), ash::vk::API_VERSION_1_1).unwrap();
        for declared in rspirv::dr::load_bytes(spirv).unwrap().capabilities {
            let is_allowed = matches!(&declared.operands[0], Operand::Capability(one) if ALLOWED.contains(one));
            assert!(is_allowed, "{} has {:?}", program.label, declared.operands);
        }
    }
    assert!(kinds.len() > 100, "{}", kinds.len());
}

#[test]
fn a_profile_that_does_not_mention_them_has_64_bit_integers_and_8_bit_storage() {
    let text = Target::portable().to_ron();
    let older = Vec::from_iter(text.lines().filter(|line| !line.contains("int64") && !line.contains("byte_storage")));
    let Caps { int64, byte_storage, .. } = Target::parse(&older.join("\n")).unwrap().caps;
    assert!(int64 && byte_storage);
}

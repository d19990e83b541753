//! Every kind of kernel translates to Metal, as MoltenVK would have it, and takes no name that Metal reserves.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use ash::vk::API_VERSION_1_3;
use regex_lite::Regex;
use spirv_cross2::compile::CompilableTarget;
use spirv_cross2::compile::msl::MslVersion;
use spirv_cross2::targets::Msl;
use spirv_cross2::{Compiler, Module, SpirvCrossError};

use super::programs;
use crate::Target;
use crate::kernel::Program;
use crate::target::Caps;
use crate::vulkan::{compile, compile_with_names};

/// Metal's own keywords and types, and those of C++ that GLSL leaves free.
const RESERVED: &str = "kernel vertex fragment compute device constant thread threadgroup threadgroup_imageblock ray_data \
    object_data half uchar ushort ulong metal access array sampler texture main and and_eq auto bitand bitor catch char \
    compl concept constexpr decltype delete explicit export friend mutable new noexcept not not_eq nullptr operator or \
    or_eq private protected register requires signed static_assert throw try typeid typename virtual xor xor_eq";

fn translate(spirv: &[u32]) -> Result<String, SpirvCrossError> {
    let mut options = Msl::options();
    options.version = MslVersion::new(3, 0, 0);
    Ok(Compiler::<Msl>::new(Module::from_words(spirv))?.compile(&options)?.to_string())
}

/// The reserved words that `source` declares as functions, variables, parameters, members or structs.
fn reserved_names(source: &str) -> BTreeSet<&str> {
    let declaration =
        Regex::new(r"(?m)^struct (\w+)|^(?:kernel )?[\w<>, ]+ (\w+)\(|[\w>&*] (\w+)(?: =|[;,)\[])").unwrap();
    // SPIRV-Cross's own templates come first, and those are its concern.
    let ours = &source[source.find("\nstruct _").unwrap_or(0)..];
    let names = declaration.captures_iter(ours).filter_map(|found| found.iter().skip(1).flatten().next());
    names.map(|name| name.as_str()).filter(|name| RESERVED.split(' ').any(|word| word == *name)).collect()
}

/// What MoltenVK offers on Apple's GPUs, going by its source.
fn apple() -> Target {
    Target::new(Caps {
        max_threads: 1024,
        shared_bytes: 32768,
        push_constant_bytes: 256,
        max_tensor_bytes: (1 << 32) - 4096,
        register_budget: Some(128),
        subgroup_size: Some(32),
        direct_operands: true,
        keeps_inf_and_nan: true,
        coherent_workgroups: true,
        int64: true,
        byte_storage: true,
        ..Target::portable().caps
    })
}

#[test]
fn every_kind_of_kernel_translates() {
    let (mut kinds, mut faults) = (HashSet::new(), Vec::new());
    let programs = [Target::portable(), apple()].iter().flat_map(programs::of_selftest).collect::<Vec<_>>();
    for program in programs.into_iter().chain(programs::of_models(&apple()).into_keys()) {
        let kind = (program.label.clone(), program.shader, program.parts.clone(), program.subgroup_size);
        if !kinds.insert(kind) {
            continue;
        }
        let spirv: Vec<u32> =
            bytemuck::pod_collect_to_vec(&compile(&program, &program.source(), API_VERSION_1_3).unwrap());
        match translate(&spirv) {
            Ok(source) => {
                faults.extend(reserved_names(&source).iter().map(|name| format!("{}: {name}", program.label)))
            }
            Err(error) => faults.push(format!("{}: {error}", program.label)),
        }
    }
    assert!(kinds.len() > 50 && faults.is_empty(), "of {} kinds: {faults:#?}", kinds.len());
}

#[test]
fn a_function_with_a_reserved_name_is_found_unless_names_are_stripped() {
    let graph = crate::Graph::load("graphs/sharpen.ron").unwrap();
    let program: Arc<Program> = graph.plan(&Target::portable()).unwrap().steps()[0].dispatch.program.clone();
    let source = program.source().replacen('\n', "\n#define thread_index thread\n", 1);
    let named = translate(&compile_with_names(&program, &source, API_VERSION_1_3).unwrap()).unwrap();
    assert!(reserved_names(&named).contains("thread"), "{named}");
    let stripped =
        translate(&bytemuck::pod_collect_to_vec(&compile(&program, &source, API_VERSION_1_3).unwrap())).unwrap();
    assert_eq!(reserved_names(&stripped), BTreeSet::new());
}

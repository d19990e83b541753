//! GLSL to SPIR-V, with shaderc.

use std::fmt::Display;
use std::sync::LazyLock;

use ash::vk;
use rspirv::binary::Assemble;
use shaderc::{CompileOptions, Compiler, ResolvedInclude, ShaderKind, TargetEnv};

use super::cache;
use super::features::Feature;
use super::probe::Probe;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::Program;

/// The version of Vulkan to compile for. That of 1.3 is worth having only for subgroups and their matrices.
pub fn version_for(program: &Program, device: &Probe) -> u32 {
    if program.subgroup_size.is_some() && device.has(Feature::Maintenance4) {
        vk::API_VERSION_1_3
    } else if device.version >= vk::API_VERSION_1_2 {
        vk::API_VERSION_1_2
    } else {
        vk::API_VERSION_1_1
    }
}

/// What the SPIR-V of `source` depends on, hashed.
pub fn key(source: &str, version: u32) -> u128 {
    static SHARED: LazyLock<u128> = LazyLock::new(|| {
        let includes: Vec<_> = Program::includes().map(|include| include.text()).collect();
        cache::key(includes.iter().map(|text| &**text).chain([env!("CARGO_PKG_VERSION")]).map(str::as_bytes))
    });
    cache::key([&SHARED.to_le_bytes()[..], &version.to_le_bytes(), source.as_bytes()])
}

/// A compiler that knows the newest extensions that kernels use, whatever this device has.
fn start() -> Result<Compiler> {
    const PROBE: &str = "#version 460
#if !defined(GL_EXT_bfloat16) || !defined(GL_NV_cooperative_matrix2)
#error
#endif
";
    let started =
        Compiler::new().and_then(|compiler| compiler.preprocess(PROBE, "probe", "main", None).map(|_| compiler));
    started.map_err(|_| {
        Error::new(ErrorKind::Failed, "the shaderc that graphrun is linked with is too old: it lacks GL_EXT_bfloat16 or GL_NV_cooperative_matrix2")
            .help("use shaderc 2025.2 or later, or have one built with the feature `vulkan`")
    })
}

/// SPIR-V with no names. MoltenVK would pass them on to Metal, which reserves words that GLSL does not.
pub fn compile(program: &Program, source: &str, version: u32) -> Result<Vec<u8>> {
    const GENERATOR_WORD: usize = 2;
    let named = compile_with_names(program, source, version)?;
    let mut module = rspirv::dr::load_words(&named).map_err(|cause| did_not_compile(program, cause))?;
    module.debug_names.clear();
    let mut stripped = module.assemble();
    // Drivers choose workarounds by it, so it stays shaderc's.
    stripped[GENERATOR_WORD] = named[GENERATOR_WORD];
    Ok(bytemuck::cast_slice(&stripped).to_vec())
}

/// Compiles without optimising: every driver does that again, and better for its own hardware.
pub fn compile_with_names(program: &Program, source: &str, version: u32) -> Result<Vec<u32>> {
    // It holds GLSL's built-in functions, which take longer to parse than a kernel does.
    static COMPILER: LazyLock<Result<Compiler>> = LazyLock::new(start);
    let compiler = COMPILER.as_ref().map_err(Error::clone)?;
    let attempt = || {
        let mut options = CompileOptions::new()?;
        options.set_target_env(TargetEnv::Vulkan, version);
        options.set_include_callback(|name, _, _, _| {
            let include = Program::includes().find(|include| include.name == name).ok_or("there is no such file")?;
            Ok(ResolvedInclude { resolved_name: name.to_owned(), content: include.text().into_owned() })
        });
        compiler.compile_into_spirv(source, ShaderKind::Compute, program.shader.name, "main", Some(&options))
    };
    attempt().map(|spirv| spirv.as_binary().to_vec()).map_err(|cause| did_not_compile(program, cause))
}

fn did_not_compile(program: &Program, cause: impl Display) -> Error {
    let message = format!("the kernel {} did not compile, which is a bug in graphrun", program.label);
    cause.to_string().lines().take(8).fold(Error::new(ErrorKind::Failed, message), |error, line| error.note(line))
}

#[cfg(test)]
mod tests {
    use crate::target::Caps;
    use crate::{Graph, Target};

    /// CI has no NVIDIA card to run these kernels on, but it can see that they compile.
    #[test]
    fn every_tier_compiles_for_an_h200() {
        let text = r#"Graph(
            version: 1,
            inputs: {
                "a": (dtype: Float, shape: [264, 520]), "w": (dtype: Q4_K, shape: [128, 512]),
                "x": (dtype: Float, shape: [2, 64, 32, 32]), "k": (dtype: Float, shape: [64, 64, 3, 3]),
                "offset": (dtype: Float, shape: [2, 18, 32, 32]), "keep": (dtype: Bool, shape: [32]),
            },
            nodes: {
                "t": Transpose(x: "a"), "gram": MatMul(a: "a", b: "t"), "other": MatMul(a: "t", b: "a", dtype: F32),
                "whole": Slice(x: "a", axis: 1, end: 512), "blocks": Linear(x: "whole", w: "w"),
                "conv": Conv2d(x: "x", w: "k"), "deform": DeformConv2d(x: "x", offset: "offset", w: "k", pad: 1),
                "causal": Attention(q: "x", k: "x", v: "x", causal: true), "masked": Attention(q: "x", k: "x", v: "x", mask: "keep"),
            },
            outputs: ["gram", "other", "blocks", "conv", "deform", "causal", "masked"],
        )"#;
        let h200 = Target::load("tests/targets/h200.ron").unwrap();
        // With one compute unit, the largest tiles are chosen.
        let fragments = Target::new(Caps { compute_units: 1, ..h200.caps.clone() });
        let khr = Target::new(Caps { quad_matrices: false, ..h200.caps.clone() }).without_workgroup_matrices();
        let workgroup = h200.clone().without_subgroup_matrices();
        for (target, tier, count) in
            [(workgroup, "coopmat2", 7), (khr, "coopmat", 7), (fragments, "fragments", 5), (h200, "sliced", 3)]
        {
            for float in [crate::DType::F16, crate::DType::BF16] {
                let plan = Graph::parse(text).unwrap().set_float(float).unwrap().plan(&target).unwrap();
                let in_tier = plan.steps().iter().filter(|step| step.kernel().split('_').any(|part| part == tier));
                assert_eq!(in_tier.count(), count);
                for program in plan.steps().iter().map(|step| &step.dispatch.program) {
                    super::compile(program, &program.source(), ash::vk::API_VERSION_1_3).unwrap();
                }
            }
        }
    }
}

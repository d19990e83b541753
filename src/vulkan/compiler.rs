//! GLSL to SPIR-V, with shaderc.

use std::sync::LazyLock;

use shaderc::{CompileOptions, Compiler, EnvVersion, ResolvedInclude, ShaderKind, TargetEnv};

use super::cache;
use crate::error::{Error, ErrorKind, Result};
use crate::kernel::Program;

/// What the SPIR-V of `source` depends on, hashed.
pub fn key(source: &str) -> u128 {
    static SHARED: LazyLock<u128> = LazyLock::new(|| {
        let includes = Program::INCLUDES.iter().map(|include| include.text);
        cache::key(includes.chain([env!("CARGO_PKG_VERSION")]).map(str::as_bytes))
    });
    cache::key([&SHARED.to_le_bytes()[..], source.as_bytes()])
}

/// Compiles without optimising: every driver does that again, and better for its own hardware.
pub fn compile(program: &Program, source: &str) -> Result<Vec<u8>> {
    let attempt = || {
        let mut options = CompileOptions::new()?;
        // Subgroups of a set size, and with them cooperative matrices, are used only on Vulkan 1.3.
        let version = if program.subgroup_size.is_some() { EnvVersion::Vulkan1_3 } else { EnvVersion::Vulkan1_2 };
        options.set_target_env(TargetEnv::Vulkan, version as u32);
        options.set_include_callback(|name, _, _, _| {
            let include =
                Program::INCLUDES.iter().find(|include| include.name == name).ok_or("there is no such file")?;
            Ok(ResolvedInclude { resolved_name: name.to_owned(), content: include.text.to_owned() })
        });
        Compiler::new()?.compile_into_spirv(source, ShaderKind::Compute, program.shader.name, "main", Some(&options))
    };
    attempt().map(|spirv| spirv.as_binary_u8().to_vec()).map_err(|cause| {
        let error = Error::new(
            ErrorKind::Failed,
            format!("the kernel {} did not compile, which is a bug in graphrun", program.label),
        );
        cause.to_string().lines().take(8).fold(error, |error, line| error.note(line))
    })
}

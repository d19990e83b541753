//! A kernel's source text, which is also the key of its pipeline.

/// A file of shaders/, embedded in the binary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shader {
    pub name: &'static str,
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    pub embedded: &'static str,
}

#[cfg(feature = "runtime")]
impl Shader {
    /// Its GLSL. A search for faster kernels can take that from a folder, and so do without rebuilding.
    pub fn text(&self) -> std::borrow::Cow<'static, str> {
        let folder = std::env::var_os("GRAPHRUN_SHADERS").filter(|_| cfg!(feature = "tuning"));
        let edited =
            folder.and_then(|folder| std::fs::read_to_string(std::path::Path::new(&folder).join(self.name)).ok());
        edited.map_or(self.embedded.into(), Into::into)
    }
}

impl PartialEq for Shader {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Shader {}

impl std::hash::Hash for Shader {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// Embeds a file of shaders/.
macro_rules! shader {
    ($name:literal) => {
        $crate::kernel::Shader {
            name: $name,
            embedded: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/shaders/", $name)),
        }
    };
}

pub(crate) use shader;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Program {
    /// Its name in plans.
    pub label: String,
    /// The generated GLSL: definitions, parameters and the functions that reach operands.
    pub prelude: String,
    /// Files that go between the prelude and the shader, each with the prefix that replaces `SIDE` in it.
    pub parts: Vec<(Shader, &'static str)>,
    pub shader: Shader,
    pub threads: u32,
    pub shared_bytes: u32,
    /// The size to which its subgroups must be held, if it relies on them.
    pub subgroup_size: Option<u32>,
}

#[cfg(feature = "runtime")]
impl Program {
    /// The files that a shader may `#include`.
    pub const INCLUDES: &[Shader] = &[
        shader!("lib/common.glsl"),
        shader!("lib/memory.glsl"),
        shader!("lib/math.glsl"),
        shader!("lib/discrete.glsl"),
        shader!("lib/integers.glsl"),
        shader!("lib/special.glsl"),
        shader!("lib/int64.glsl"),
        shader!("lib/wide.glsl"),
        shader!("lib/overflow.glsl"),
        shader!("lib/bands.glsl"),
        shader!("lib/lanes.glsl"),
        shader!("lib/prefix.glsl"),
        shader!("lib/fragments.glsl"),
        shader!("lib/emulated_fragments.glsl"),
        shader!("lib/counters.glsl"),
        shader!("lib/workgroup_matrix.glsl"),
        shader!("quant/in_blocks.glsl"),
        shader!("quant/in_planes.glsl"),
        shader!("quant/decode.glsl"),
        shader!("quant/staged_codebook.glsl"),
        shader!("delta_rule/rows.glsl"),
        shader!("sort/keys.glsl"),
        shader!("gemm/groups.glsl"),
        shader!("gemm/tile.glsl"),
        shader!("gemm/head_norm.glsl"),
        shader!("gemm/integer_vector.glsl"),
        shader!("gemm/accumulators.glsl"),
        shader!("conv/geometry.glsl"),
        shader!("conv/halo.glsl"),
        shader!("conv/winograd.glsl"),
        shader!("conv/winograd_pixels.glsl"),
        shader!("conv/winograd_results.glsl"),
        shader!("conv/phases.glsl"),
        shader!("conv/by_channel.glsl"),
        shader!("conv/blend.glsl"),
        shader!("conv/sample.glsl"),
        shader!("attention/scores.glsl"),
        shader!("attention/staging.glsl"),
        shader!("attention/slice_in_lanes.glsl"),
        shader!("attention/slice_in_fragments.glsl"),
        shader!("attention/partials.glsl"),
        shader!("attention/nan_guard.glsl"),
        shader!("conv/point.glsl"),
        shader!("conv/taps.glsl"),
        shader!("lib/rope.glsl"),
    ];

    /// Those, and the decoder of each block type.
    pub fn includes() -> impl Iterator<Item = Shader> {
        let decoders = crate::tensor::DType::QUANTISED.iter().filter_map(|dtype| Some(dtype.block_format()?.decoder));
        Self::INCLUDES.iter().copied().chain(decoders.map(|(name, embedded)| Shader { name, embedded }))
    }

    pub fn source(&self) -> String {
        let parts = self.parts.iter().map(|(part, side)| part.text().replace("SIDE", side));
        format!("{}{}{}", self.prelude, parts.collect::<String>(), self.shader.text())
    }
}

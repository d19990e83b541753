//! Gives a kernel the decoders of the block types that it reads, and no others.

use std::fmt;

use indexmap::{IndexMap, IndexSet};

use crate::tensor::{Codebook, DType};

/// It displays as the end of the names of its functions.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct StoredType {
    pub dtype: DType,
    pub is_repacked: bool,
}

impl fmt::Display for StoredType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_repacked { "repacked_" } else { "" }, self.dtype.name().to_lowercase())
    }
}

pub type BlockTypes = IndexSet<StoredType>;

/// The GLSL that declares `load_TYPE`, `fetch_TYPE`, `decode_TYPE` and `codes_TYPE` for each of `types`.
pub fn prelude(types: &BlockTypes) -> String {
    let mut files = Vec::from_iter((!types.is_empty()).then_some("quant/decode.glsl"));
    let mut glsl = String::new();
    for (is_repacked, layout) in [(false, "quant/in_blocks.glsl"), (true, "quant/in_planes.glsl")] {
        let types = Vec::from_iter(types.iter().filter(|stored| stored.is_repacked == is_repacked));
        let decoders = types.iter().filter_map(|stored| stored.dtype.block_format()).map(|format| format.decoder.0);
        files.extend(IndexSet::<_>::from_iter(decoders.flat_map(|decoder| [layout, decoder])));
        glsl.extend(files.drain(..).map(|file| format!("#include \"{file}\"\n")));
        for stored @ StoredType { dtype, .. } in types {
            let (decoder, len, bytes) = (dtype.name().to_lowercase(), dtype.block_len(), dtype.block_bytes());
            glsl += &format!("BLOCK_TYPE({stored}, {decoder}, {len}, {bytes})\n");
        }
    }
    glsl
}

/// The codebooks of `types`, each once. They go with a kernel's spilled parameters, where its cache serves any order of reads.
pub fn codebooks(types: &BlockTypes) -> Vec<&'static Codebook> {
    let named = types.iter().filter_map(|stored| stored.dtype.codebook()).map(|codebook| (codebook.name, codebook));
    IndexMap::<_, _>::from_iter(named).into_values().collect()
}

/// The fields that hold `codebooks` among the spilled parameters, and the definitions that name them. The one that
/// is `staged` is read through shaders/quant/staged_codebook.glsl.
pub fn declarations(codebooks: &[&Codebook], staged: Option<&str>) -> (String, String) {
    let declare = |&&Codebook { name, point_len, bytes }: &&Codebook| {
        let (point, count) = (if point_len == 8 { "uvec2" } else { "uint" }, bytes.len() / point_len);
        let spilled = format!("push.spill.{name}_");
        let mut definitions = format!("#define HAS_{name} 1\n");
        if staged == Some(name) {
            definitions +=
                &format!("#define POINT {point}\n#define POINT_COUNT {count}\n#define SPILLED_POINTS {spilled}\n");
            definitions += &format!("#define {name}_POINTS staged_points\n");
        } else {
            definitions += &format!("#define {name}_POINTS {spilled}\n");
        }
        (format!(" {point} {name}_[{count}];"), definitions)
    };
    codebooks.iter().map(declare).unzip()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_decoder_is_included_once_for_each_layout_that_is_read() {
        let expected = "#include \"quant/decode.glsl\"\n#include \"quant/in_blocks.glsl\"\n#include \"quant/q4_q5_k.glsl\"\n\
                        BLOCK_TYPE(q5_k, q5_k, 256, 176)\nBLOCK_TYPE(q4_k, q4_k, 256, 144)\n\
                        #include \"quant/in_planes.glsl\"\n#include \"quant/q4_q5_k.glsl\"\n\
                        BLOCK_TYPE(repacked_q4_k, q4_k, 256, 144)\n";
        let types = [(DType::Q5_K, false), (DType::Q4_K, true), (DType::Q4_K, false)];
        assert_eq!(prelude(&types.map(|(dtype, is_repacked)| StoredType { dtype, is_repacked }).into()), expected);
        assert_eq!(prelude(&BlockTypes::new()), "");
    }
}

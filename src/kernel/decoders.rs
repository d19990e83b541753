//! Gives a kernel the decoders of the block types that it reads, and no others.

use indexmap::{IndexMap, IndexSet};

use crate::tensor::{Codebook, DType};

pub type BlockTypes = IndexSet<DType>;

/// The GLSL that declares `load_TYPE`, `fetch_TYPE`, `decode_TYPE` and `codes_TYPE` for each of `dtypes`.
pub fn prelude(dtypes: &BlockTypes) -> String {
    let files = dtypes
        .iter()
        .filter_map(|dtype| dtype.block_format())
        .flat_map(|format| ["quant/decode.glsl", format.decoder.0]);
    let includes = IndexSet::<_>::from_iter(files).into_iter().map(|file| format!("#include \"{file}\"\n"));
    let instance = |dtype: &DType| {
        format!("BLOCK_TYPE({}, {}, {})\n", dtype.name().to_lowercase(), dtype.block_len(), dtype.block_bytes())
    };
    includes.chain(dtypes.iter().map(instance)).collect()
}

/// The codebooks of `dtypes`, each once. They go with a kernel's spilled parameters, where its cache serves any order of reads.
pub fn codebooks(dtypes: &BlockTypes) -> Vec<&'static Codebook> {
    let named = dtypes.iter().filter_map(|dtype| dtype.codebook()).map(|codebook| (codebook.name, codebook));
    IndexMap::<_, _>::from_iter(named).into_values().collect()
}

/// The fields that hold `codebooks` among the spilled parameters, and the definitions that name them.
pub fn declarations(codebooks: &[&Codebook]) -> (String, String) {
    let declare = |&&Codebook { name, point_len, bytes }: &&Codebook| {
        let (point, count) = (if point_len == 8 { "uvec2" } else { "uint" }, bytes.len() / point_len);
        (
            format!(" {point} {name}_[{count}];"),
            format!("#define HAS_{name} 1\n#define {name}_POINTS push.spill.{name}_\n"),
        )
    };
    codebooks.iter().map(declare).unzip()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_file_is_included_once_and_only_if_it_is_read() {
        let expected = "#include \"quant/decode.glsl\"\n#include \"quant/q4_q5_k.glsl\"\n\
                        BLOCK_TYPE(q5_k, 256, 176)\nBLOCK_TYPE(q4_k, 256, 144)\n";
        assert_eq!(prelude(&[DType::Q5_K, DType::Q4_K].into()), expected);
        assert_eq!(prelude(&BlockTypes::new()), "");
    }
}

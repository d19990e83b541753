//! Gives a kernel the decoders of the block types that it reads, and no others.

use indexmap::IndexSet;

use crate::tensor::DType;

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

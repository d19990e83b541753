//! Splitting an adapter's key into the module that it changes and the part that it plays.

use crate::merge::names::COMPILED;

pub const PEFT_PREFIX: &str = "base_model.model.";

/// What a tensor of an adapter is for. An index tells the first factor of a LoHa or LoKr from the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Down,
    Up,
    /// `lora_a` and `lora_b`, which llama.cpp and mlx-lm lay out each in their own way.
    LowerA,
    LowerB,
    Mid,
    UpBias,
    EmbeddingDown,
    EmbeddingUp,
    HadaLeft(usize),
    HadaRight(usize),
    HadaCore(usize),
    KronFull(usize),
    KronLeft(usize),
    KronRight(usize),
    KronCore(usize),
    Alpha,
    /// PEFT's DoRA magnitude.
    Magnitude,
    /// LyCORIS's DoRA magnitude.
    DoraScale,
    Difference(Parameter),
    Replacement(Parameter),
}

/// One of a module's two tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Parameter {
    Weight,
    Bias,
}

use {Parameter::*, Part::*};

/// The first that fits is taken. `*` stands for the adapter's name, which some dumps keep and others drop.
#[rustfmt::skip]
const SUFFIXES: &[(&str, Part)] = &[
    ("lora_A.*.weight", Down), ("lora_down.*.weight", Down), ("lora.down.weight", Down), ("lora_A", Down),
    ("lora_B.*.weight", Up), ("lora_up.*.weight", Up), ("lora.up.weight", Up), ("lora_B", Up),
    ("lora_linear_layer.down.weight", Down), ("lora_linear_layer.up.weight", Up),
    ("weight.lora_a", LowerA), ("lora_a", LowerA), ("weight.lora_b", LowerB), ("lora_b", LowerB),
    ("lora_mid.weight", Mid), ("lora_B.*.bias", UpBias), ("lora_up.*.bias", UpBias),
    ("lora_embedding_A.*", EmbeddingDown), ("lora_embedding_B.*", EmbeddingUp),
    ("hada_w1_a.*", HadaLeft(0)), ("hada_w1_b.*", HadaRight(0)), ("hada_t1.*", HadaCore(0)),
    ("hada_w2_a.*", HadaLeft(1)), ("hada_w2_b.*", HadaRight(1)), ("hada_t2.*", HadaCore(1)),
    ("lokr_w1.*", KronFull(0)), ("lokr_w1_a.*", KronLeft(0)), ("lokr_w1_b.*", KronRight(0)),
    ("lokr_w2.*", KronFull(1)), ("lokr_w2_a.*", KronLeft(1)), ("lokr_w2_b.*", KronRight(1)), ("lokr_t2.*", KronCore(1)),
    ("lora_magnitude_vector.*.weight", Magnitude), ("lora_magnitude_vector.*", Magnitude), ("m", Magnitude),
    ("dora_scale", DoraScale), ("alpha", Alpha),
    ("diff", Difference(Weight)), ("w_norm", Difference(Weight)),
    ("diff_b", Difference(Bias)), ("b_norm", Difference(Bias)),
    ("modules_to_save.*.weight", Replacement(Weight)), ("modules_to_save.*.bias", Replacement(Bias)),
    ("base_layer.weight", Replacement(Weight)), ("base_layer.bias", Replacement(Bias)),
    ("set_weight", Replacement(Weight)), ("weight", Replacement(Weight)), ("bias", Replacement(Bias)),
];

/// Diffusers once kept a LoRA in the attention's processor, beside the layer that it changes.
const PROCESSORS: [(&str, &str); 4] = [
    (".processor.to_q_lora.", ".to_q.lora."),
    (".processor.to_k_lora.", ".to_k.lora."),
    (".processor.to_v_lora.", ".to_v.lora."),
    (".processor.to_out_lora.", ".to_out.0.lora."),
];

/// `key` without the wrappers that are no part of the model.
pub fn respelled(key: &str) -> String {
    let key = key.replace(&format!("{COMPILED}."), "").replace(&format!("{COMPILED}_"), "");
    PROCESSORS.iter().fold(key, |key, (old, new)| key.replace(old, new))
}

/// The module, with its prefix still on, and the part; or nothing if the suffix is unknown.
pub fn split(key: &str) -> Option<(&str, Part)> {
    let module = |suffix: &str, is_named: bool| {
        let mut words = suffix.rsplit('.').filter(|&word| is_named || word != "*");
        words.try_fold(key, |rest, word| Some(rest.rsplit_once('.').filter(|last| word == "*" || word == last.1)?.0))
    };
    SUFFIXES.iter().find_map(|&(suffix, part)| Some((module(suffix, false).or_else(|| module(suffix, true))?, part)))
}

/// The usual suffix for `part`.
pub fn suffix(part: Part) -> String {
    SUFFIXES.iter().find(|known| known.1 == part).map(|known| known.0.replace(".*", "")).unwrap_or_default()
}

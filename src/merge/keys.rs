//! Splitting an adapter's key into the module that it changes and the part that it plays.

/// What a tensor of an adapter is for. An index tells the first factor of a LoHa or LoKr from the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Down,
    Up,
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

impl Parameter {
    /// This tensor's name in `module`.
    pub fn of(self, module: &str) -> String {
        format!("{module}.{}", if self == Self::Weight { "weight" } else { "bias" })
    }
}

use {Parameter::*, Part::*};

/// The first that fits is taken. `*` stands for the adapter's name, which some dumps keep and others drop.
#[rustfmt::skip]
const SUFFIXES: &[(&str, Part)] = &[
    ("lora_A.*.weight", Down), ("lora_down.*.weight", Down), ("lora.down.weight", Down), ("lora_A", Down),
    ("lora_B.*.weight", Up), ("lora_up.*.weight", Up), ("lora.up.weight", Up), ("lora_B", Up),
    ("lora_mid.weight", Mid), ("lora_B.*.bias", UpBias), ("lora_up.*.bias", UpBias),
    ("lora_embedding_A.*", EmbeddingDown), ("lora_embedding_B.*", EmbeddingUp),
    ("hada_w1_a.*", HadaLeft(0)), ("hada_w1_b.*", HadaRight(0)), ("hada_t1.*", HadaCore(0)),
    ("hada_w2_a.*", HadaLeft(1)), ("hada_w2_b.*", HadaRight(1)), ("hada_t2.*", HadaCore(1)),
    ("lokr_w1.*", KronFull(0)), ("lokr_w1_a.*", KronLeft(0)), ("lokr_w1_b.*", KronRight(0)),
    ("lokr_w2.*", KronFull(1)), ("lokr_w2_a.*", KronLeft(1)), ("lokr_w2_b.*", KronRight(1)), ("lokr_t2.*", KronCore(1)),
    ("lora_magnitude_vector.*.weight", Magnitude), ("lora_magnitude_vector.*", Magnitude),
    ("dora_scale", DoraScale), ("alpha", Alpha),
    ("diff", Difference(Weight)), ("w_norm", Difference(Weight)),
    ("diff_b", Difference(Bias)), ("b_norm", Difference(Bias)),
    ("modules_to_save.*.weight", Replacement(Weight)), ("modules_to_save.*.bias", Replacement(Bias)),
    ("base_layer.weight", Replacement(Weight)), ("base_layer.bias", Replacement(Bias)),
    ("set_weight", Replacement(Weight)), ("weight", Replacement(Weight)), ("bias", Replacement(Bias)),
];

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

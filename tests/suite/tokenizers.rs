//! The tokenizers, on llama.cpp's own vocabularies and strings.

use std::path::PathBuf;

use graphrun::Tokenizer;

#[test]
#[ignore = "scripts/test-tokenizers downloads its files, and runs it"]
fn each_family_gives_the_ids_of_llama_cpp() {
    let folder = PathBuf::from(std::env::var_os("GRAPHRUN_VOCABULARIES").unwrap());
    for name in ["gemma-4", "gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2", "qwen35", "starcoder"] {
        let path = |suffix: &str| folder.join(format!("ggml-vocab-{name}.gguf{suffix}"));
        let [texts, answers] = [".inp", ".out"].map(|suffix| std::fs::read_to_string(path(suffix)).unwrap());
        let tokenizer = Tokenizer::open(path("")).unwrap();
        assert!(answers.lines().count() > 40);
        for (text, answer) in texts.split("\n__ggml_vocab_test__\n").zip(answers.lines()) {
            let wanted = Vec::from_iter(answer.split_whitespace().map(|id| id.parse::<u32>().unwrap()));
            assert_eq!(tokenizer.encode(text).unwrap(), wanted, "{name}: {text:?}");
            let decoded = String::from_utf8(wanted.iter().flat_map(|&id| tokenizer.bytes(id)).collect()).unwrap();
            assert!(decoded == text || decoded.strip_prefix(' ') == Some(text), "{name}: {decoded:?}, not {text:?}");
        }
    }
}

//! GGUF as a container: split files, unknown types and the limit on axes.

use std::fs;
use std::path::PathBuf;

use graphrun::{Merge, Tensor, TensorFile, Tensors};

use crate::support::*;
use crate::writers::*;

const NAMES: [&str; 2] = ["blk.0.ffn_up.weight", "blk.1.ffn_up.weight"];

/// Three parts, the first of which holds only metadata.
fn split(work: &Workspace, weight: &Tensor) -> [PathBuf; 3] {
    let contents: [&Named; 3] = [&[], &[(NAMES[0], weight)], &[(NAMES[1], weight)]];
    std::array::from_fn(|index| {
        let mut pairs = vec![
            number_pair("split.no", index as u32),
            number_pair("split.count", 3),
            number_pair("split.tensors.count", 2),
        ];
        pairs.extend((index == 0).then(|| text_pair("general.architecture", "qwen3")));
        work.write(&format!("base-0000{}-of-00003.gguf", index + 1), gguf_bytes(&pairs, contents[index]))
    })
}

#[test]
fn the_first_part_stands_for_all_and_the_merge_is_one_file() {
    let (work, w) = (Workspace::new(), random(&[2, 4]));
    let [first, second, _] = split(&work, &w);
    assert_eq!(TensorFile::open(&first).unwrap().tensors().unwrap()[NAMES[1]], w);

    let adapter = work.save("adapter.safetensors", &[("model.layers.1.mlp.up_proj.diff", &w)]);
    let out = work.merge(&first, &[(&adapter, 1.0)]);
    assert_eq!((&out[NAMES[0]], &out[NAMES[1]]), (&w, &plus(&w, 1.0, &w)));
    assert!(!fs::read(work.output(&first)).unwrap().windows(6).any(|bytes| bytes == b"split."));

    assert_refused(&work.request(&second, &[(&adapter, 1.0)]), &["later part", "00001"]);
    assert_refused(Merge::new(&first, &second).adapter(&adapter, 1.0), &["never changes its base"]);
}

#[test]
fn no_part_of_a_split_adapter_is_overwritten() {
    let (work, w) = (Workspace::new(), random(&[2, 4]));
    let [first, _, third] = split(&work, &w);
    let base = work.write("whole.gguf", gguf_bytes(&[], &NAMES.map(|name| (name, &w))));
    assert_refused(Merge::new(base, third).adapter(first, 1.0), &["part of an adapter"]);
}

#[test]
fn a_part_that_is_missing_or_misnamed_is_named() {
    let work = Workspace::new();
    let [first, second, third] = split(&work, &random(&[2, 4]));
    let assert_fails = |path: &PathBuf, words: &str| {
        let error = TensorFile::open(path).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    };
    fs::copy(&second, &third).unwrap();
    assert_fails(&first, "base-00003-of-00003.gguf is not its part 3 of 3");
    fs::remove_file(&third).unwrap();
    assert_fails(&first, "base-00003-of-00003.gguf");
    assert_fails(&work.write("renamed.gguf", fs::read(&first).unwrap()), "its name ends in -00001-of-00003.gguf");
}

#[test]
fn tensors_of_unknown_types_are_copied_but_not_merged() {
    let (work, w) = (Workspace::new(), random(&[2, 4]));
    let file = |weight: &Tensor| {
        let tensors = [
            ("a.weight", 40, &[2, 64][..], &[1; 72][..]),
            ("b.weight", 41, &[1, 128], &[2; 18]),
            ("fc.weight", 0, weight.shape(), weight.bytes()),
            ("c.weight", 42, &[4, 64], &[3; 130]),
        ];
        raw_gguf_bytes(&[], &tensors)
    };
    let (base, adapter) = (work.write("base.gguf", file(&w)), work.save("adapter.safetensors", &[("fc.diff", &w)]));
    work.request(&base, &[(&adapter, 1.0)]).plan().unwrap().run(&DEVICE).unwrap();
    assert_eq!(fs::read(work.output(&base)).unwrap(), file(&plus(&w, 1.0, &w)));

    let adapter = work.save("adapter.safetensors", &[("a.diff", &random(&[2, 64]))]);
    assert_refused(&work.request(&base, &[(&adapter, 1.0)]), &["a.weight", "GGUF type 40"]);
}

#[test]
fn five_axes_are_not_written() {
    let work = Workspace::new();
    let save = |shape: &[usize]| Tensors::new().with("x", random(shape)).save(work.path("x.gguf"));
    let error = save(&[1, 2, 3, 4, 5]).unwrap_err().to_string();
    assert!(error.contains("\"x\" has 5 axes") && work.listing("").is_empty(), "{error}");
    save(&[2, 3, 4, 5]).unwrap();
}

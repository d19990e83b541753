//! External data, and files that are damaged or ask for too much.

use std::path::Path;

use graphrun::{ErrorKind, Graph, Result, Target, Tensors};

use super::writer::*;
use crate::samples::f32_bytes;
use crate::support::{fails, folder_of};

fn external(location: &str, offset: u64) -> Message {
    let pair = |key: &str, value: &str| field(13, [field(1, key), field(2, value)].concat());
    let place = [pair("location", location), pair("offset", &offset.to_string()), pair("length", "8"), number(14, 1)];
    model(&[initializer("w", F32, &[2], place.concat()), node("y = Neg w", &[]), output("y", F32)])
}

fn y(path: &Path) -> Result<Vec<f32>> {
    Ok(Graph::load(path)?.reference(&Tensors::new())?.outputs()["y"].to_f32())
}

#[test]
fn external_data_is_read_past_4_gib_and_only_within_the_folder() {
    use std::io::{Seek, SeekFrom, Write};
    const FAR: u64 = (4 << 30) + 1;
    let folder = folder_of(&[
        ("secret", f32_bytes(&[1.0, 2.0])),
        ("m/far.onnx", external("data", FAR)),
        ("m/short.onnx", external("data", FAR + 1)),
        ("m/up.onnx", external("../secret", 0)),
        ("m/missing.onnx", external("gone", 0)),
    ]);
    let path = |name: &str| folder.path().join("m").join(name);
    let mut sparse = std::fs::File::create(path("data")).unwrap();
    sparse.seek(SeekFrom::Start(FAR)).and_then(|_| sparse.write_all(&f32_bytes(&[1.0, 2.0]))).unwrap();
    std::fs::write(path("absolute.onnx"), external(folder.path().join("secret").to_str().unwrap(), 0)).unwrap();
    assert_eq!(y(&path("far.onnx")).unwrap(), [-1.0, -2.0]);
    for (name, words) in [("short", "truncated"), ("up", "not within"), ("absolute", "not within"), ("missing", "gone")]
    {
        fails(y(&path(&format!("{name}.onnx"))), ErrorKind::Invalid, &[words]);
    }
}

#[test]
fn a_model_in_memory_reads_only_the_external_data_that_comes_with_it() {
    let y = |graph: Result<Graph>| Result::Ok(graph?.reference(&Tensors::new())?.outputs()["y"].to_f32());
    let data = [("data", f32_bytes(&[0.0, 1.0, 2.0]))];
    assert_eq!(y(Graph::from_onnx_with(external("data", 4), data.clone())).unwrap(), [-1.0, -2.0]);
    fails(y(Graph::from_onnx_with(external("data", 8), data)), ErrorKind::Invalid, &["truncated"]);
    fails(y(Graph::from_onnx(external("Cargo.toml", 0))), ErrorKind::Invalid, &["was not given"]);
}

#[test]
fn external_data_with_no_length_is_as_long_as_its_tensor() {
    let place = [field(13, [field(1, "location"), field(2, "data")].concat()), number(14, 1)].concat();
    let negated =
        |size| model(&[initializer("w", F32, &[size], place.clone()), node("y = Neg w", &[]), output("y", F32)]);
    let folder =
        folder_of(&[("data", f32_bytes(&[1.0, 2.0, 3.0])), ("two.onnx", negated(2)), ("four.onnx", negated(4))]);
    assert_eq!(y(&folder.path().join("two.onnx")).unwrap(), [-1.0, -2.0]);
    fails(y(&folder.path().join("four.onnx")), ErrorKind::Invalid, &["truncated"]);
}

#[test]
#[cfg(unix)]
fn links_work_as_in_a_snapshot_but_lead_nowhere_else() {
    use std::os::unix::fs::symlink;
    let (data, model) = (f32_bytes(&[1.0, 2.0]), external("model.data", 0));
    let folder =
        folder_of(&[("blobs/a", &model), ("blobs/b", &data), ("snapshot/README", &data), ("own/model.onnx", &model)]);
    let path = |name: &str| folder.path().join(name);
    for (blob, link) in [("a", "snapshot/model.onnx"), ("b", "snapshot/model.data"), ("b", "own/model.data")] {
        symlink(format!("../blobs/{blob}"), path(link)).unwrap();
    }
    assert_eq!(y(&path("snapshot/model.onnx")).unwrap(), [-1.0, -2.0]);
    fails(y(&path("own/model.onnx")), ErrorKind::Invalid, &["not within"]);
}

#[test]
fn a_damaged_or_boundless_model_is_refused() {
    let whole = perceptron();
    let nested = (0..100).fold(Vec::new(), |inner, _| node("y = If c", &[subgraph("then_branch", &[inner])]));
    let forever = [input("i", I64, ""), input("c", BOOL, ""), output("c", BOOL)];
    let recursion =
        field(25, [field(1, "Again"), field(5, "y"), field(7, [field(2, "y"), field(4, "Again")].concat())].concat());
    for (bytes, words) in [
        (whole[..whole.len() / 2].to_vec(), "damaged"),
        (number(1, 10), "no graph"),
        (b"version https://git-lfs.github.com/spec/v1\n".to_vec(), "LFS"),
        (model(&[nested]), "nest deeper"),
        (model(&[field(1, []).repeat(5_000_000)]), "limit"),
        (model(&[node("y = Loop", &[subgraph("body", &forever)]), output("y", F32)]), "limit"),
        ([model(&[node("y = Again", &[]), output("y", F32)]), recursion].concat(), "nest deeper"),
        (model(&[weight("y", &[1 << 40, 1 << 40], &[]), output("y", F32)]), "too large"),
        (model(&[weight("y", &[3], &[1.0]), output("y", F32)]), "4 bytes"),
        (model(&[node("y = Relu nothing", &[]), output("y", F32)]), "nothing"),
        (model(&[node("y = Relu z", &[]), node("z = Relu y", &[]), output("y", F32)]), "its own output"),
    ] {
        let error = load(&bytes).and_then(|graph| graph.plan(&Target::portable())).unwrap_err();
        assert!(error.to_string().contains(words), "{words}: {error}");
    }
}

//! Files as people bring them: read rightly, or named for what they are.

use graphrun::{DType, ErrorKind, Graph, Target, Tensor, TensorFile, Tensors};
use zip::CompressionMethod;

use crate::samples::{self, f32_bytes, gguf, npy, read, unaligned_safetensors, zip};
use crate::support::{fails, floats, graph, graph_with, results};

const GRAPH: &str = r#"// Doubles what is in a file beside it.
Graph(
    version: 1,
    params: { "side": 2 },
    inputs: { "x": (dtype: F32, shape: ["side", 2], default: File("some data.npy")) },
    nodes: { "view": Permute(x: "x", axes: [1, 0]), "y": Scale(x: "view", by: "side") },
    outputs: ["y"],
)
"#;

fn square() -> Tensor {
    floats(&[2, 2], &[1.0, 2.0, 3.0, 4.0])
}

#[test]
fn a_graph_means_the_same_however_it_was_saved() {
    let (crlf, marked) = (GRAPH.replace('\n', "\r\n"), format!("\u{feff}{GRAPH}"));
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let variants = [
        ("clean", GRAPH.into()),
        ("a byte-order mark", marked.clone().into()),
        ("CRLF", crlf.clone().into()),
        ("CR", GRAPH.replace('\n', "\r").into()),
        ("UTF-16", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16, big-endian", utf16(&marked, u16::to_be_bytes)),
        ("UTF-16 with no mark", utf16(&crlf, u16::to_le_bytes)),
        ("names beyond ASCII", GRAPH.replace("side", "größe").replace("view", "转置").into()),
        ("a dtype in lower case", GRAPH.replace("F32", "f32").into()),
        ("a dtype in quotes", GRAPH.replace("F32", "\"float\"").into()),
        ("tuples", GRAPH.replace("[\"y\"]", "(\"y\",)").replace('[', "(").replace(']', ")").into()),
        ("Some", GRAPH.replace("File(\"some data.npy\")", "Some(File(\"some data.npy\"))").into()),
        ("no leading name", GRAPH.replace("Graph(", "(").into()),
        ("a last comment with no line break", format!("{GRAPH}// The end.").into()),
    ];
    let folder = tempfile::Builder::new().prefix("mes modèles ").tempdir().unwrap();
    Tensors::new().with("x", square()).save(folder.path().join("some data.npy")).unwrap();
    for (variant, bytes) in variants {
        let path = folder.path().join(format!("{variant}.ron"));
        std::fs::write::<_, Vec<u8>>(&path, bytes).unwrap();
        let reference = Graph::load(&path).and_then(|graph| graph.reference(&Tensors::new()));
        assert_eq!(reference.expect(variant).outputs()["y"].to_f32(), [2.0, 6.0, 4.0, 8.0], "{variant}");
    }
}

#[test]
fn npy_is_read_in_any_order_and_width() {
    let values = [1u8, 2, 3, 4];
    let cases: [(&str, &str, Vec<u8>, DType); 7] = [
        ("<f4", "True", f32_bytes(&[1.0, 3.0, 2.0, 4.0]), DType::F32),
        (">f4", "False", values.map(|value| f32::from(value).to_be_bytes()).concat(), DType::F32),
        ("<f8", "False", values.map(|value| f64::from(value).to_le_bytes()).concat(), DType::F64),
        (">f2", "False", [0x3c, 0x40, 0x42, 0x44].map(|high| [high, 0]).concat(), DType::F16),
        ("<i8", "False", values.map(|value| i64::from(value).to_le_bytes()).concat(), DType::I64),
        (">u2", "True", [1u16, 3, 2, 4].map(u16::to_be_bytes).concat(), DType::I32),
        ("|u1", "False", values.into(), DType::U8),
    ];
    for (descr, fortran_order, data, dtype) in cases {
        let (array, expected) = (npy(descr, fortran_order, "(2, 2)", &data), square().convert(dtype).unwrap());
        assert_eq!(read(&array).unwrap()[""], expected, "{descr}");
        for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
            assert_eq!(read(&zip("x.npy", &array, method)).unwrap()["x"], expected, "{descr}, {method}");
        }
    }
    assert_eq!(read(&npy("<i2", "False", "()", &(-5i16).to_le_bytes())).unwrap()[""].to_i32(), [-5]);
    let large = npy("<i8", "False", "(1,)", &(1i64 << 31).to_le_bytes());
    assert_eq!(read(&large).unwrap()[""].to_i64(), [1 << 31]);
}

#[test]
fn unaligned_safetensors_run() {
    let (graph, x) = (graph(&["x: F32 [2, 2]"], "", &["x"]), read(&unaligned_safetensors()).unwrap()["x"].clone());
    results(&graph, &Tensors::new().with("x", x)).iter().for_each(|(_, outputs)| assert_eq!(outputs["x"], square()));
}

#[test]
fn gguf_follows_its_own_alignment_and_its_offsets_are_checked() {
    for alignment in [1, 8, 32, 64, 4096] {
        let tensors = read(&gguf(alignment)).unwrap();
        assert_eq!((&tensors["x"], tensors["block"].to_f32()), (&square(), vec![5.0; 32]));
    }
    fails(read(&gguf(0)), ErrorKind::Invalid, &["general.alignment is 0"]);
    fails(read(gguf(64).split_last().unwrap().1), ErrorKind::Invalid, &["truncated", "\"x\""]);
}

#[test]
fn a_file_cut_short_anywhere_is_called_truncated() {
    for file in samples::all() {
        for length in 9..file.len() {
            fails(read(&file[..length]), ErrorKind::Invalid, &["truncated"]);
        }
    }
}

#[test]
fn a_file_of_the_wrong_kind_is_named_for_what_it_is() {
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    let impostors: [(&[u8], &str); 4] = [
        (b"", "empty"),
        (pointer, "Git LFS pointer"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "pickle"),
        (b"<!DOCTYPE html><html>404</html>", "web page"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |bytes: &[u8]| std::fs::write(&file, bytes).map(|()| Graph::load(&file)).unwrap();
    for (bytes, what) in impostors {
        fails(read(bytes), ErrorKind::Invalid, &[what]);
        fails(load(bytes), ErrorKind::Invalid, &[what, file.path().to_str().unwrap()]);
    }
    fails(read(&zip("archive/data.pkl", b"", CompressionMethod::Stored)), ErrorKind::Invalid, &["pickle"]);
    fails(read(&zip("notes.txt", b"", CompressionMethod::Stored)), ErrorKind::Invalid, &["no .npy arrays"]);
    fails(read(&npy("|O", "False", "(1,)", b"\x80\x02")), ErrorKind::Invalid, &["pickled"]);
    fails(read(GRAPH.as_bytes()), ErrorKind::Invalid, &["it is text"]);
    for (bytes, what) in samples::all().iter().zip(["npy", "npz", "npz", "safetensors", "GGUF"]) {
        fails(load(bytes), ErrorKind::Invalid, &[what, "where text was expected"]);
    }
    fails(load(b"(version: 1,\n outputs: [\"gr\xf6\xdfe\"])"), ErrorKind::Invalid, &["line 2 is not UTF-8"]);
}

#[test]
fn a_model_folder_says_what_it_lacks() {
    let folder = tempfile::tempdir().unwrap();
    let with = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).map(|()| TensorFile::open(&folder)).unwrap()
    };
    fails(with("config.json", "{}"), ErrorKind::Invalid, &["no .safetensors file"]);
    fails(with("pytorch_model.bin", ""), ErrorKind::Invalid, &["pickle"]);
    let index = |shard: &str| with("model.safetensors.index.json", &format!(r#"{{"weight_map": {{"w": "{shard}"}}}}"#));
    fails(index("model-00001.safetensors"), ErrorKind::Invalid, &["cannot read", "model-00001.safetensors"]);
    fails(index("../other.safetensors"), ErrorKind::Invalid, &["not the name of a file in this folder"]);
}

#[test]
fn a_tensor_of_the_wrong_shape_gives_both_shapes() {
    let inputs = Tensors::new().with("x", square());
    fails(graph(&["x: F32 [4, 1]"], "", &["x"]).reference(&inputs), ErrorKind::Invalid, &["[4, 1]", "[2, 2]"]);
    let folder = tempfile::tempdir().unwrap();
    inputs.save(folder.path().join("x.npy")).unwrap();
    let consts =
        format!(r#"consts: {{ "c": (dtype: F32, shape: [3], data: File({:?})) }},"#, folder.path().join("x.npy"));
    fails(graph_with(&consts, &[], "", &["c"]).plan(&Target::portable()), ErrorKind::Invalid, &["[3]", "[2, 2]"]);
}

#[test]
fn what_is_saved_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let named = |dtype: DType| (dtype.to_string(), square().convert(dtype).unwrap());
    let edges = [("scalar".to_owned(), floats(&[], &[7.0])), ("empty".to_owned(), floats(&[0, 3], &[]))];
    for (extension, dtypes) in [
        ("safetensors", &[DType::U8, DType::F32, DType::BF16, DType::Bool, DType::I32][..]),
        ("npz", &[DType::U8, DType::F32, DType::F16, DType::Bool, DType::I32]),
        ("gguf", &[DType::F32, DType::F16, DType::BF16, DType::I32]),
    ] {
        let tensors: Tensors = dtypes.iter().copied().map(named).chain(edges.clone()).collect();
        let path = folder.path().join("tensors").with_extension(extension);
        tensors.save(&path).unwrap();
        assert_eq!(TensorFile::open(&path).unwrap().tensors().unwrap(), tensors, "{extension}");
    }
}

#[test]
fn a_save_that_fails_halfway_leaves_the_old_file_and_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npz");
    std::fs::write(&path, "old").unwrap();
    let tensors =
        Tensors::new().with("fine", square()).with("blocks", Tensor::new(DType::Q8_0, &[32], vec![0; 34]).unwrap());
    fails(tensors.save(&path), ErrorKind::Invalid, &["\"blocks\"", ".gguf"]);
    assert_eq!((std::fs::read(&path).unwrap(), folder.path().read_dir().unwrap().count()), (b"old".to_vec(), 1));
}

#[test]
fn seeded_data_never_changes() {
    let graph = graph(
        &["normal: F32 [4] = Normal(seed: 1)", "uniform: F32 [4] = Uniform(seed: 1)"],
        "",
        &["normal", "uniform"],
    );
    let reference = graph.reference(&Tensors::new()).unwrap();
    insta::assert_snapshot!(format!("{:?}", ["normal", "uniform"].map(|name| reference.outputs()[name].to_f32())));
}

#[test]
fn the_only_tensor_of_a_file_needs_no_name() {
    let folder = tempfile::tempdir().unwrap();
    let only = |name: &str, tensors: Tensors| {
        tensors.save(folder.path().join(name)).and_then(|()| TensorFile::open(folder.path().join(name))?.only_tensor())
    };
    let one = Tensors::new().with("x", square());
    assert_eq!(only("one.npy", one.clone()).unwrap(), square());
    fails(only("two.npz", one.with("y", square())), ErrorKind::Invalid, &["two.npz", "holds 2 tensors"]);
}

#[test]
fn weights_that_are_set_again_come_from_the_file_that_has_the_path_now() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("w.safetensors");
    let mut graph = graphrun::Graph::parse(r#"(version: 1, weights: { "m": "" }, outputs: ["m:w"])"#).unwrap();
    for value in [1.0, 2.0] {
        Tensors::new().with("w", Tensor::from_f32(&[], &[value]).unwrap()).save(&path).unwrap();
        let reference = graph.set_weights("m", &path).unwrap().reference(&Tensors::new()).unwrap();
        assert_eq!(reference.outputs()["m:w"].to_f32(), [value]);
    }
}

#[cfg(unix)]
#[test]
fn a_replaced_file_keeps_its_mode() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("private.npz");
    std::fs::write(&path, "old").and(std::fs::set_permissions(&path, PermissionsExt::from_mode(0o600))).unwrap();
    Tensors::new().with("w", Tensor::from_f32(&[], &[1.0]).unwrap()).save(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

/// The test runs itself again, in a process whose files may not grow past a limit.
#[cfg(target_os = "linux")]
#[test]
fn a_write_that_fails_or_is_killed_leaves_nothing_and_prints_nothing() {
    if let Some(path) = std::env::var_os("GRAPHRUN_TEST_OUTPUT") {
        let large = Tensors::new().with("x", Tensor::new(DType::U8, &[1 << 20], vec![0; 1 << 20]).unwrap());
        fails(large.save(path), ErrorKind::Failed, &["cannot write", "too large"]);
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    // Past that limit a process is killed, unless it ignores the signal.
    for (trap, status) in [("trap '' XFSZ;", Some(0)), ("", None)] {
        let script = format!("{trap} ulimit -c 0 -f 100; exec \"$0\" --nocapture a_write_that_fails_or_is_killed");
        let mut command = std::process::Command::new("bash");
        command.arg("-c").arg(script).arg(std::env::current_exe().unwrap());
        let output = command.env("GRAPHRUN_TEST_OUTPUT", folder.path().join("out.npz")).output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (status, ""));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

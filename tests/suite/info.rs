//! What graphs and tensor files tell of themselves, and `graphrun info`.

use graphrun::{DType, ErrorKind, Graph, MetadataValue, Remedy, TensorFile, Tensors};

use crate::samples::{gguf_with, read, safetensors};
use crate::support::{fails, floats, folder_of, scalars};

const GRAPH: &str = r#"(version: 1,
    params: { "batch": 2, "width": 3, "wide": "2 * width", "half": "n / 2",
              "layers": Metadata(of: "model", key: "layers", default: 4), "deep": "layers > 2" },
    weights: { "model": "absent" },
    inputs: { "x": (dtype: Float, shape: ["batch", "n", "wide", "n + 1", 5]), "k": (dtype: I32, shape: [], default: Zeros) },
    state: { "kept": (dtype: F16, shape: ["layers"]) },
    nodes: { "y": Sum(x: "x", axes: [2, 3, 4]) },
    outputs: ["y"])"#;

#[test]
fn a_graph_tells_what_it_can() {
    let mut graph = Graph::parse(GRAPH).unwrap();
    let values = |info: &graphrun::GraphInfo| Vec::from_iter(info.params().iter().map(|param| param.value()));

    let info = graph.set_float(DType::F16).unwrap().info();
    let [x, k] = info.inputs() else { panic!("{info:?}") };
    assert_eq!((x.name(), x.dtype(), x.has_default(), k.has_default()), ("x", DType::F16, false, true));
    let dimensions = Vec::from_iter(x.shape().iter().map(|size| (size.to_string(), size.is_fixed())));
    let expected = [("batch=2", false), ("n", false), ("wide=6", true), ("n + 1", false), ("5", true)];
    assert_eq!(dimensions, expected.map(|(text, is_fixed)| (text.to_owned(), is_fixed)));
    assert_eq!(values(&info), [Some(2.0), Some(3.0), Some(6.0), None, None, None]);
    assert_eq!((info.outputs()[0].name(), info.outputs()[0].dtype()), ("y", None));
    assert_eq!(info.obstacle().unwrap().remedy(), Some(&Remedy::SetParam("n".to_owned())));

    let info = graph.set_weight_tensors("model", scalars(&[])).unwrap().info();
    assert_eq!((info.outputs()[0].dtype(), info.outputs()[0].shape()), (Some(DType::F16), None));

    let info = graph.info_for(&Tensors::new().with("x", floats(&[7, 1, 6, 2, 5], &[0.0; 420])));
    assert!(info.obstacle().is_none());
    assert_eq!(values(&info), [7.0, 3.0, 6.0, 0.5, 4.0, 1.0].map(Some));
    assert_eq!(info.outputs()[0].shape(), Some(&[7, 1][..]));
    assert_eq!((info.states()[0].name(), info.states()[0].shape()), ("kept", Some(&[4][..])));
}

/// A GGUF array of `count` items of type `kind`.
fn array(kind: u32, count: u64, items: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes(), items].concat()
}

#[test]
fn a_tensor_file_tells_its_shapes_and_metadata() {
    use MetadataValue::{Bool, Float, Integer, List, Map, Null, Text};
    let nested = array(9, 1, &array(1, 2, &[0xff, 2]));
    let pairs: [(&str, u32, &[u8]); 3] =
        [("most", 10, &[0xff; 8]), ("least", 11, &i64::MIN.to_le_bytes()), ("nested", 9, &nested)];
    let header = r#"{"__metadata__":{"format":"pt"},"w":{"dtype":"F8_E4M3","shape":[2,1],"data_offsets":[0,2]}}"#;
    let folder = folder_of(&[
        ("m.gguf", gguf_with(&pairs, &[("w", &[1.0, 2.0])])),
        ("hf/model.safetensors", safetensors(header, &[0; 2])),
        ("hf/config.json", br#"{ "rope": { "factor": 0.5, "kind": null }, "tied": true }"#.into()),
    ]);
    let pair = |key: &str, value| (key.to_owned(), value);
    let gguf = vec![
        pair("most", Integer(u64::MAX.into())),
        pair("least", Integer(i64::MIN.into())),
        pair("nested", List(vec![List(vec![Integer(-1), Integer(2)])])),
    ];
    let config =
        vec![pair("rope", Map(vec![pair("factor", Float(0.5)), pair("kind", Null)])), pair("tied", Bool(true))];
    for (path, shape, metadata) in [
        ("m.gguf", &[2][..], gguf),
        ("hf", &[2, 1], config),
        ("hf/model.safetensors", &[2, 1], vec![pair("format", Text("pt".to_owned()))]),
    ] {
        let file = TensorFile::open(folder.path().join(path)).unwrap();
        assert_eq!((file.shape("w"), file.shape("other"), file.metadata().unwrap()), (Some(shape), None, metadata));
    }
    let long = array(0, 1 << 24, &vec![0; 1 << 24]);
    fails(read(&gguf_with(&[("long", 9, &long)], &[])), ErrorKind::Invalid, &["limit of 8388608 values"]);
}

#[cfg(feature = "cli")]
mod command {
    use serde_json::json;

    use super::*;
    use crate::cli::Folder;

    #[test]
    fn lists_a_graph_even_without_its_weights() {
        let folder = Folder::new();
        folder.write("net.ron", GRAPH);
        let (printed, notes) = folder.run("info net.ron --set n=1", 0);
        insta::assert_snapshot!(printed);
        assert!(notes.contains("cannot read absent") && notes.contains("--weights model=PATH"), "{notes}");

        let report = folder.json("info net.ron --set n=1 --set layers=3 --json");
        assert_eq!(report["inputs"][0]["shape"][0], json!({ "name": "batch", "size": 2, "fixed": false }));
        assert_eq!(report["inputs"][1], json!({ "name": "k", "dtype": "I32", "shape": [], "has_default": true }));
        assert_eq!(report["outputs"], json!([{ "name": "y", "dtype": "F32", "shape": [2, 1] }]));
        assert_eq!(report["states"], json!([{ "name": "kept", "dtype": "F16", "shape": [3] }]));
        assert_eq!(
            (&report["params"][3], &report["obstacle"]),
            (&json!({ "name": "half", "value": 0.5 }), &json!(null))
        );

        folder.write("broken.ron", GRAPH.replace(r#"x: "x""#, r#"x: "xx""#));
        let (printed, notes) = folder.run("info broken.ron --set n=1 --set layers=3", 2);
        assert!(printed.contains("batch=2") && notes.contains(r#"no tensor named "xx""#), "{printed}{notes}");
    }

    #[test]
    fn lists_a_tensor_file_and_lets_no_name_steer_the_terminal() {
        let (folder, sly) = (Folder::new(), "a\x1b[2J\n\u{9b}\u{202e}");
        let text = [&(sly.len() as u64).to_le_bytes()[..], sly.as_bytes()].concat();
        let (long, eps) = (array(0, 20, &[7; 20]), 1e-5f32.to_le_bytes());
        folder.write("m.gguf", gguf_with(&[(sly, 8, &text), ("long", 9, &long), ("eps", 6, &eps)], &[(sly, &[1.0])]));
        insta::assert_snapshot!(folder.run("info m.gguf", 0).0);

        let (printed, _) = folder.run("info m.gguf --json", 0);
        assert!(!printed.contains(['\x1b', '\u{9b}', '\u{202e}']), "{printed:?}");
        let tensors = json!([{ "name": sly, "dtype": "F32", "shape": [1] }]);
        let expected = json!({ "tensors": tensors, "metadata": { sly: sly, "long": vec![7; 20], "eps": 1e-5 } });
        assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap(), expected);

        folder.write("config.json", r#"{ "rope": { "factor": 8.0 } }"#);
        assert_eq!(folder.run("info .", 0).0, "metadata\n  rope.factor  8\ntensors\n  y  F32 [2]\n1 tensor\n");
        assert!(folder.run("info . --set n=1", 2).1.contains("for a .ron graph"));
        assert!(folder.run("info m.gguf --set n=1", 2).1.contains("names no general.architecture"));
        assert!(folder.run("info absent.gguf", 2).1.contains("cannot read absent.gguf"));
    }
}

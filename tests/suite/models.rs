//! The graphs in graphs/, with stand-in weights of the real names and shapes.

use std::path::Path;

use graphrun::{DType, Graph, Tensor, Tensors};

type Shapes = Vec<(String, Vec<usize>)>;

/// Every graph in graphs/, by the name of its file.
pub fn shipped() -> Vec<(String, Graph)> {
    let paths = Path::new("graphs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let graphs = paths.filter(|path| path.extension().is_some_and(|extension| extension == "ron"));
    let mut names: Vec<String> = graphs.map(|path| path.file_stem().unwrap().to_str().unwrap().to_owned()).collect();
    names.sort();
    names.into_iter().map(|name| (name.clone(), load(&name))).collect()
}

/// One of them. Its weights are zeros, which take no memory until they are read.
pub fn load(name: &str) -> Graph {
    load_from("graphs", name)
}

pub fn load_from(folder: &str, name: &str) -> Graph {
    let mut graph = Graph::load(format!("{folder}/{name}.ron")).unwrap();
    let (dtype, shapes) = match name {
        "resnet18" => (DType::F32, resnet18()),
        "minilm" => (DType::F32, minilm()),
        "smollm2" | "lora_merge_smollm2" => (DType::BF16, llama(30, [49152, 576, 192, 1536])),
        _ if graph.text().contains("lib/decoder.ron") || ["llama", "qwen3_moe"].contains(&name) => {
            return graph.set_weights("model", format!("tests/fixtures/decoders/{name}.gguf")).unwrap().clone();
        }
        _ => return graph,
    };
    let zeros = |(name, shape): (String, Vec<usize>)| {
        (name, Tensor::new(dtype, &shape, vec![0; dtype.block_bytes() * shape.iter().product::<usize>()]).unwrap())
    };
    graph.set_weight_tensors("model", shapes.into_iter().map(zeros).collect::<Tensors>()).unwrap();
    graph
}

fn resnet18() -> Shapes {
    let mut shapes = vec![("fc.weight".to_owned(), vec![1000, 512]), ("fc.bias".to_owned(), vec![1000])];
    let mut conv = |conv: String, norm: String, [outputs, inputs, side]: [usize; 3]| {
        shapes.push((format!("{conv}.weight"), vec![outputs, inputs, side, side]));
        shapes.extend(
            ["weight", "bias", "running_mean", "running_var"].map(|part| (format!("{norm}.{part}"), vec![outputs])),
        );
    };
    conv("conv1".to_owned(), "bn1".to_owned(), [64, 3, 7]);
    for layer in 1..=4 {
        let (outputs, inputs) = (32 << layer, (16 << layer).max(64));
        conv(format!("layer{layer}.0.downsample.0"), format!("layer{layer}.0.downsample.1"), [outputs, inputs, 1]);
        for (block, index, inputs) in [(0, 1, inputs), (0, 2, outputs), (1, 1, outputs), (1, 2, outputs)] {
            conv(
                format!("layer{layer}.{block}.conv{index}"),
                format!("layer{layer}.{block}.bn{index}"),
                [outputs, inputs, 3],
            );
        }
    }
    shapes
}

fn minilm() -> Shapes {
    let tables = [("word", 30522), ("position", 512), ("token_type", 2)];
    let mut shapes =
        Vec::from(tables.map(|(table, rows)| (format!("embeddings.{table}_embeddings.weight"), vec![rows, 384])));
    let mut affine = |name: String, shape: &[usize]| {
        shapes.extend([(format!("{name}.weight"), shape.to_vec()), (format!("{name}.bias"), vec![shape[0]])]);
    };
    affine("embeddings.LayerNorm".to_owned(), &[384]);
    let parts: [(&str, &[usize]); 8] = [
        ("attention.self.query", &[384, 384]),
        ("attention.self.key", &[384, 384]),
        ("attention.self.value", &[384, 384]),
        ("attention.output.dense", &[384, 384]),
        ("attention.output.LayerNorm", &[384]),
        ("intermediate.dense", &[1536, 384]),
        ("output.dense", &[384, 1536]),
        ("output.LayerNorm", &[384]),
    ];
    (0..6).for_each(|layer| {
        parts.iter().for_each(|(part, shape)| affine(format!("encoder.layer.{layer}.{part}"), shape))
    });
    shapes
}

/// The weights of a Llama-style decoder. `keys` is the width of all key heads together.
pub fn llama(layers: usize, [vocabulary, hidden, keys, inner]: [usize; 4]) -> Shapes {
    let parts: [(&str, &[usize]); 9] = [
        ("input_layernorm", &[hidden]),
        ("self_attn.q_proj", &[hidden, hidden]),
        ("self_attn.k_proj", &[keys, hidden]),
        ("self_attn.v_proj", &[keys, hidden]),
        ("self_attn.o_proj", &[hidden, hidden]),
        ("post_attention_layernorm", &[hidden]),
        ("mlp.gate_proj", &[inner, hidden]),
        ("mlp.up_proj", &[inner, hidden]),
        ("mlp.down_proj", &[hidden, inner]),
    ];
    let layer = |layer| parts.map(|(part, shape)| (format!("model.layers.{layer}.{part}.weight"), shape.to_vec()));
    let ends = [
        ("model.embed_tokens.weight".to_owned(), vec![vocabulary, hidden]),
        ("model.norm.weight".to_owned(), vec![hidden]),
    ];
    (0..layers).flat_map(layer).chain(ends).collect()
}

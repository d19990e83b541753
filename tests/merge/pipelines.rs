//! Folders that hold several models, or several copies of one.

use std::fs;

use graphrun::{DType, Tensor, TensorFile};
use serde_json::json;

use crate::support::*;

fn tensor(work: &Workspace, file: &str, name: &str) -> Tensor {
    TensorFile::open(work.path("out").join(file)).unwrap().tensor(name).unwrap()
}

#[test]
fn every_variant_of_every_component_is_merged() {
    let (work, w, diff) = (Workspace::new(), random(&[2, 3]), random(&[2, 3]));
    let merged = [
        "unet/diffusion_pytorch_model.safetensors",
        "unet/diffusion_pytorch_model.fp16.safetensors",
        "text_encoder/model.safetensors",
    ];
    let kept = [
        "model_index.json",
        "unet/config.json",
        "vae/diffusion_pytorch_model.bin",
        "text_encoder_2/model.fp16.safetensors",
    ];
    let left_out = ["unet/diffusion_pytorch_model.bin", "v1.ckpt"];
    kept.iter().chain(&left_out).for_each(|name| _ = work.write(&format!("model/{name}"), name));
    merged.iter().chain(&kept[3..]).for_each(|name| _ = work.save(&format!("model/{name}"), &[("fc.weight", &w)]));
    let adapter =
        work.save("adapter.safetensors", &[("lora_unet_fc.diff", &diff), ("lora_te1_text_model_fc.diff", &diff)]);
    let summary = work.request(&work.path("model"), &[(&adapter, 1.0)]).plan().unwrap().run(&DEVICE).unwrap();

    merged.iter().for_each(|file| assert_close(&tensor(&work, file, "fc.weight"), &plus(&w, 1.0, &diff)));
    for name in kept {
        assert_eq!(fs::read(work.path("out").join(name)).unwrap(), fs::read(work.path("model").join(name)).unwrap());
    }
    assert_eq!(
        summary.changed().collect::<Vec<_>>(),
        ["unet.fc.weight", "text_encoder.fc.weight", "fp16:unet.fc.weight"]
    );
    assert!(summary.warnings()[0].ends_with(&left_out.join(", ")), "{:?}", summary.warnings());
}

#[test]
fn a_single_file_beside_the_components_is_merged_too_or_left_out() {
    let (work, w, diff) = (Workspace::new(), random(&[2, 3]), random(&[2, 3]));
    let copies = [
        ("flux1-dev.safetensors", "single_blocks.0.linear2.weight"),
        ("transformer/diffusion_pytorch_model.safetensors", "single_transformer_blocks.0.proj_out.weight"),
    ];
    copies.iter().for_each(|(file, name)| _ = work.save(&format!("model/{file}"), &[(name, &w)]));
    work.save("model/ae.safetensors", &[("decoder.conv.weight", &w)]);
    let adapter = work.save("adapter.safetensors", &[("lora_unet_single_blocks_0_linear2.diff", &diff)]);
    let summary = work.request(&work.path("model"), &[(&adapter, 1.0)]).plan().unwrap().run(&DEVICE).unwrap();

    copies.iter().for_each(|(file, name)| assert_close(&tensor(&work, file, name), &plus(&w, 1.0, &diff)));
    assert_eq!(work.listing("out"), ["flux1-dev.safetensors", "transformer"]);
    assert!(summary.warnings()[0].ends_with(": ae.safetensors"), "{:?}", summary.warnings());
}

#[test]
fn a_sharded_variant_has_its_own_index() {
    let (work, w) = (Workspace::new(), random(&[2, 4]));
    let shards =
        |variant| [1, 2].map(|index| format!("diffusion_pytorch_model{variant}-0000{index}-of-00002.safetensors"));
    for variant in ["", ".fp16"] {
        let [first, second] = shards(variant);
        let index =
            json!({ "metadata": { "total_size": 64 }, "weight_map": { "a.weight": first, "b.weight": second } });
        work.write(&format!("model/unet/diffusion_pytorch_model.safetensors.index{variant}.json"), index.to_string());
    }
    // Only the variant's shards were downloaded.
    let [first, second] = shards(".fp16").map(|shard| format!("unet/{shard}"));
    work.save(&format!("model/{first}"), &[("a.weight", &w)]);
    work.save(&format!("model/{second}"), &[("b.weight", &w)]);
    let adapter = work.save("adapter.safetensors", &[("unet.b.diff", &w)]);
    work.request(&work.path("model"), &[(&adapter, 1.0)]).dtype(DType::F16).plan().unwrap().run(&DEVICE).unwrap();

    assert_close(&TensorFile::open(work.path("out/unet")).unwrap().tensor("b.weight").unwrap(), &plus(&w, 1.0, &w));
    let index = work.json("out/unet/diffusion_pytorch_model.safetensors.index.fp16.json");
    assert_eq!((&index["metadata"]["total_size"], work.listing("out/unet").len()), (&json!(48), 3));
}

#[test]
fn a_model_folder_may_have_variants_too() {
    let (work, w) = (Workspace::new(), random(&[2, 3]));
    let files = ["model.safetensors", "model.fp16.safetensors"];
    files.iter().for_each(|file| _ = work.save(&format!("model/{file}"), &[("fc.weight", &w)]));
    work.merge(&work.path("model"), &[(&work.save("adapter.safetensors", &[("fc.diff", &w)]), 1.0)]);
    files.iter().for_each(|file| assert_close(&tensor(&work, file, "fc.weight"), &plus(&w, 1.0, &w)));
}

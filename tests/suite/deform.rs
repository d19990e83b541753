//! What the plan of a deformable convolution promises. Its values are checked under `pitfalls`.

use graphrun::{ErrorKind, Graph, Plan, Target};

use crate::support::{edited, fails, graph_with, h200, kernels, listed, tiers};

const ACTIVATIONS: [&str; 6] = ["Relu(", "LeakyRelu(", "Clamp(min: 0, max: 6, ", "Sigmoid(", "Mish(", "HardSwish("];

/// A 3×3 convolution with a mask, constant weights and a bias, and then `activation`.
fn block(dtype: &str, [channels, filters, side]: [usize; 3], fields: &str, activation: &str) -> Graph {
    let consts = format!(
        r#"consts: {{ "w": (dtype: {dtype}, shape: [{filters}, {channels}, 3, 3], data: Normal(seed: 1, std: 0.1)),
                      "bias": (dtype: {dtype}, shape: [{filters}], data: Normal(seed: 2)) }},"#
    );
    let inputs = [("x", channels), ("offset", 18), ("mask", 9)]
        .map(|(name, planes)| format!("{name}: {dtype} [1, {planes}, {side}, {side}] = Normal(seed: {planes})"));
    let nodes = format!(
        r#""conv": DeformConv2d(x: "x", offset: "offset", mask: "mask", w: "w", bias: "bias", pad: 1, {fields}),
           "y": {activation}x: "conv")"#
    );
    graph_with(&consts, &inputs.each_ref().map(String::as_str), &nodes, &["y"])
}

/// Each path, with a target that has it.
fn paths() -> [(&'static str, Target); 4] {
    let [portable, khr, nv2, _] = tiers();
    [("path: Direct", portable.clone()), ("path: Gemm", portable), ("path: CoopMat", khr), ("path: CoopMat", nv2)]
}

/// The kernel that multiplies, without its tile.
fn multiplier(plan: &Plan) -> String {
    let step = plan.steps().iter().find(|step| step.flops() > 0).unwrap();
    step.kernel().split(|c: char| c.is_ascii_digit() || c == ' ').next().unwrap().to_owned()
}

#[test]
fn the_path_follows_from_true_channel_counts_and_shows_in_the_plan() {
    let chosen = |dtype, size, fields| multiplier(&block(dtype, size, fields, "Relu(").plan(&h200()).unwrap());
    // 9 × 14 is small, though padded to 12 × 16 it would not be.
    for (dtype, [channels, filters], path) in
        [("F16", [9, 14], "path: Direct"), ("F32", [64, 64], "path: Gemm"), ("F16", [64, 64], "path: CoopMat")]
    {
        for side in [32, 128] {
            assert_eq!(chosen(dtype, [channels, filters, side], ""), chosen(dtype, [channels, filters, side], path));
        }
    }
    let forced = ["path: Direct", "path: Gemm", "path: CoopMat"].map(|path| chosen("F16", [64, 64, 64], path));
    assert!(forced[0] != forced[1] && forced[1] != forced[2], "{forced:?}");
}

#[test]
fn a_path_that_the_target_lacks_is_refused() {
    for (dtype, target) in [("F16", Target::portable()), ("F32", h200())] {
        let plan = block(dtype, [64, 64, 8], "path: CoopMat", "Relu(").plan(&target);
        fails(plan, ErrorKind::Unsupported, &["\"conv\"", "CoopMat"]);
    }
}

#[test]
fn all_paths_share_one_sampling_function() {
    let shaders = std::path::Path::new("shaders/conv").read_dir().unwrap();
    let texts: Vec<String> = shaders.map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    for (once, what) in [("void sample_at(", "interpolates"), ("load_offset(", "reads offsets")] {
        assert_eq!(texts.iter().filter(|text| text.contains(once)).count(), 1, "one shader {what}");
    }
}

#[test]
fn each_main_loop_is_written_once_and_is_the_gemms() {
    let products = |path: std::path::PathBuf| std::fs::read_to_string(path).unwrap().matches("coopMatMulAdd(").count();
    let in_folder =
        |folder| std::fs::read_dir(folder).unwrap().map(|entry| products(entry.unwrap().path())).sum::<usize>();
    let tiers = ["subgroup.comp", "fragments.comp", "sliced.comp", "workgroup.comp", "matvec_fragments.comp"]
        .map(|tier| products(format!("shaders/gemm/{tier}").into()));
    assert_eq!((tiers, in_folder("shaders/gemm")), ([1; 5], 5));
    let halos = ["halo.comp", "halo_fragments.comp"].map(|halo| products(format!("shaders/conv/{halo}").into()));
    assert_eq!((halos, in_folder("shaders/conv")), ([1; 2], 2));
}

#[test]
fn a_positions_offsets_and_weights_are_worked_out_once_for_all_channels() {
    for (path, target) in paths() {
        let points = |channels| {
            let steps = listed(&block("F16", [channels, channels, 32], path, "Relu(").plan(&target).unwrap(), "steps");
            let steps = steps.iter().filter(|step| step["kernel"] == "deform_points");
            steps.map(|step| step["workgroups"].as_u64().unwrap()).collect::<Vec<_>>()
        };
        assert!(points(32).len() == 1 && points(32) == points(256), "{path}");
        // For a few channels, storing them would take longer than working them out again.
        assert!(points(16).is_empty(), "{path}");
    }
}

#[test]
fn weights_are_packed_at_load_and_images_by_a_step_with_its_barrier() {
    for (path, target) in paths() {
        let plan = block("F16", [10, 20, 16], path, "Relu(").plan(&target).unwrap();
        assert!(plan.load_steps().iter().any(|step| step.op() == "Pad" && step.node().starts_with("w:")), "{plan}");
        assert!(plan.steps().iter().all(|step| !step.node().starts_with("w:")), "{plan}");
        let repacks = plan.steps().iter().position(|step| step.node().starts_with("x:") && step.inserted().is_some());
        let multiplies = plan.steps().iter().position(|step| step.flops() > 0).unwrap();
        let between = &listed(&plan, "steps")[repacks.unwrap() + 1..=multiplies];
        assert!(between.iter().any(|step| step["follows_barrier"] == true), "{plan}");
    }
}

#[cfg(feature = "runtime")]
#[test]
fn the_unpacked_weights_are_freed() {
    let device = crate::common::fresh_device(graphrun::DeviceOptions::new());
    let mut session = graphrun::Session::new(&device, &block("F32", [128, 128, 2], "", "Relu(")).unwrap();
    let planned = session.plan(&graphrun::Tensors::new()).unwrap().device_bytes();
    let weight_bytes = 4 * 128 * 128 * 9;
    assert!((weight_bytes..2 * weight_bytes).contains(&planned));
    assert!((planned..planned + 4096).contains(&device.statistics().allocated_bytes));
}

#[test]
fn every_path_fits_16_kib_of_shared_memory() {
    for (path, target) in paths() {
        let plan =
            block("F16", [256, 256, 64], path, "Relu(").plan(&edited(&target, &[("shared_bytes", "16384")])).unwrap();
        assert!(listed(&plan, "steps").iter().all(|step| step["shared_bytes"].as_u64().unwrap() <= 16384));
    }
}

#[test]
fn scratch_is_bounded() {
    for (path, target) in paths() {
        let plan = block("F16", [256, 256, 1024], path, "Relu(").plan(&target).unwrap();
        // Beyond the repacked image and the result.
        assert!(plan.arena_bytes() - 2 * (512 << 20) < 256 << 20, "{path}: {}", plan.arena_bytes());
    }
}

#[test]
fn bias_and_activation_run_in_the_convolutions_kernel() {
    for (path, target) in paths() {
        for activation in ACTIVATIONS {
            let plan = block("F16", [32, 32, 16], path, activation).plan(&target).unwrap();
            assert!(
                listed(&plan, "folded").iter().any(|entry| entry["node"] == "y" && entry["into"] == "conv"),
                "{plan}"
            );
            assert!(
                plan.steps().iter().all(|step| step.node() == "conv" || step.inserted().is_some()),
                "{:?}",
                kernels(&plan)
            );
        }
    }
    #[cfg(feature = "runtime")]
    crate::support::matches_reference(&block("F16", [10, 20, 7], "", "Mish("));
}

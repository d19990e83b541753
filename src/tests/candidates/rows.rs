//! Kernels that work along rows and windows.

use super::*;

#[test]
fn every_launch_along_rows_and_windows_matches_the_reference() {
    let rows = [("x", "F32", "2, 9000")];
    for op in [r#"Sum(x: "x", axes: 1)"#, r#"ArgMax(x: "x")"#, r#"Softmax(x: "x")"#, r#"CumSum(x: "x")"#] {
        check_on_gpu(&graph(&rows, &format!(r#""y": {op}"#)), |_| true, &["64 lanes", "256 lanes"]);
    }
    check_on_gpu(&graph(&rows, r#""y": TopK(x: "x", k: 5)"#), |_| true, &["by groups", "every element"]);
    let image = [("x", "F32", "1, 8, 11, 13"), ("w", "F32", "8, 1, 3, 3"), ("grouped", "F32", "8, 4, 3, 3")];
    for (op, words) in [
        (r#"Conv2d(x: "x", w: "w", groups: 8, pad: 1)"#, ["GEMM", "segments of 4"]),
        (r#"Conv2d(x: "x", w: "grouped", groups: 2)"#, ["GEMM", "segments of 4"]),
        (r#"AvgPool2d(x: "x", kernel: 3, stride: 1)"#, ["by pixel", "segments of 8"]),
        (r#"Resize(x: "x", scale: 2)"#, ["by pixel", "by rows"]),
        (r#"Resize(x: "x", size: 5, antialias: true)"#, ["in passes", "at once"]),
    ] {
        check_on_gpu(&graph(&image, &format!(r#""y": {op}"#)), |_| true, &words);
    }
}

#[test]
fn a_group_norm_by_pixel_matches_the_reference() {
    for (dtype, channels, groups) in [("F16", 40, 4), ("F32", 6, 2), ("F32", 264, 33)] {
        let (x, w) = (format!("2, {channels}, 23, 19"), format!("8, {channels}, 1, 1"));
        let nodes = format!(
            r#""far": Add(a: "x", b: 50), "norm": GroupNorm(x: "far", groups: {groups}), "silu": Silu(x: "norm"),
               "y": Conv2d(x: "silu", w: "w")"#
        );
        check_on_gpu(
            &graph(&[("x", dtype, &x), ("w", dtype, &w)], &nodes),
            |kernel| kernel == "by pixel",
            &["by pixel"],
        );
    }
}

#[test]
fn a_few_short_rows_are_sorted_by_counting() {
    let device = Device::open().unwrap();
    let caps = Caps { compute_units: 4, ..caps(&device, true) };
    for op in [r#"TopK(x: "ties", k: 8)"#, r#"Sort(x: "ties")"#] {
        let nodes = format!(r#""ties": Round(x: "x"), "sorted": {op}, "y": Cpy(x: "sorted.indices")"#);
        let graph = Graph::parse(&graph(&[("x", "F32", "3, 100")], &nodes)).unwrap();
        let mut session = Session::with_target(&device, &graph, &Target::new(caps.clone())).unwrap();
        assert!(session.check(&Tensors::new()).unwrap().iter().all(|verdict| verdict.passes()));
        assert!(session.plan(&Tensors::new()).unwrap().steps().iter().any(|step| step.kernel() == "sort_ranks"));
    }
}

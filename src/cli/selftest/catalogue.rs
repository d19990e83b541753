//! The cases of the self-test.

use graphrun::DType::{self, *};

use super::case::{Case, Layout, Operand, Values};

const FLOATS: &[DType] = &[F32, F16, BF16];
const PLAIN: &[DType] = &[F32, F16, BF16, I32, U8, Bool];
const BLOCKS: &[DType] = &[Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS];
const SIGNED: Values = Values::Between(-3.0, 4.0);
const POSITIVE: Values = Values::Between(1.0, 4.0);

/// An operand's role, shape and values, and its dtype if that is not the case's.
type Spec = (&'static str, &'static [usize], Values, Option<DType>);

const fn any(role: &'static str, shape: &'static [usize]) -> Spec {
    (role, shape, SIGNED, None)
}

fn operand(role: &'static str, dtype: DType, shape: &[usize], layout: Layout) -> Operand {
    Operand { role, dtype, shape: shape.to_vec(), layout, values: SIGNED }
}

#[derive(Default)]
struct Catalogue(Vec<Case>);

impl Catalogue {
    fn add(&mut self, op: &'static str, fields: &str, operands: Vec<Operand>) {
        let describe = |operand: &Operand| format!("{} {:?} {:?}", operand.dtype, operand.shape, operand.layout);
        let shown = operands.iter().take(2).map(describe).chain((!fields.is_empty()).then(|| fields.to_owned()));
        let multiplies = ["MatMul", "Linear", "Attention"].contains(&op) || op.contains("Conv");
        let is_half = matches!(operands[0].dtype, F16 | BF16)
            && (operands[1..].first()).is_some_and(|b| b.dtype == operands[0].dtype || b.dtype.is_quantised());
        let description = shown.collect::<Vec<_>>().join(", ");
        self.0.push(Case {
            op,
            description,
            fields: fields.to_owned(),
            operands,
            uses_matrices: multiplies && is_half,
        });
    }

    /// A case for each of `dtypes` and each layout, which every operand then has.
    fn sweep(&mut self, op: &'static str, fields: &str, dtypes: &[DType], specs: &[Spec]) {
        for (&dtype, layout) in dtypes
            .iter()
            .flat_map(|dtype| [Layout::Dense, Layout::Reversed, Layout::Sliced].map(|layout| (dtype, layout)))
        {
            let make = |&(role, shape, values, own): &Spec| {
                let layout = if role == "into" { Layout::Dense } else { layout.clone() };
                Operand { values, ..operand(role, own.unwrap_or(dtype), shape, layout) }
            };
            self.add(op, fields, specs.iter().map(make).collect());
        }
    }

    fn moves(&mut self) {
        let x = any("x", &[3, 5, 8]);
        for (op, fields) in [
            ("Reshape", "shape: [6, -1]"),
            ("Permute", "axes: [2, 0, 1]"),
            ("Transpose", ""),
            ("Slice", "axis: 1, start: 1, step: 2"),
            ("Expand", "shape: [2, 3, 5, 8]"),
            ("Pad", "before: [1, 0, 3], after: [0, 2, 5], value: 1"),
            ("Pad", "before: [0, 2, 3], after: [2, 0, 1], mode: Reflect"),
            ("Pad", "before: [1, 0, 0], after: [0, 7, 0], mode: Edge"),
        ] {
            self.sweep(op, fields, PLAIN, &[x]);
        }
        self.sweep("Concat", r#"xs: ["a", "b", "a"], axis: 1"#, PLAIN, &[any("a", &[3, 5, 8]), any("b", &[3, 2, 8])]);
        let index = |role, shape: &'static [usize]| (role, shape, Values::Between(0.0, 5.0), Some(I32));
        self.sweep("Gather", "axis: 1", PLAIN, &[x, index("indices", &[2, 3])]);
        self.sweep("Store", "axis: 1", PLAIN, &[x, any("into", &[3, 12, 8]), index("at", &[1])]);
        for &dtype in BLOCKS {
            let indices = Operand { values: Values::Between(0.0, 5.0), ..operand("indices", I32, &[7], Layout::Dense) };
            self.add("Gather", "", vec![operand("x", dtype, &[5, 512], Layout::Dense), indices]);
        }
    }

    fn copies(&mut self) {
        for (&from, &to) in
            PLAIN.iter().chain(BLOCKS).flat_map(|from| PLAIN.iter().chain(BLOCKS).map(move |to| (from, to)))
        {
            let fields = format!("dtype: {to}");
            if from.is_quantised() || to.is_quantised() {
                let layouts = [Layout::Dense, Layout::Permuted(vec![1, 0, 2])];
                let tried = if from.is_float() || to.is_float() || from == to { &layouts[..] } else { &layouts[..1] };
                tried.iter().for_each(|layout| {
                    self.add("Cpy", &fields, vec![operand("x", from, &[2, 3, 256], layout.clone())])
                });
            } else {
                self.sweep("Cpy", &fields, &[from], &[("x", &[70, 3, 40], Values::Awkward, None)]);
            }
        }
    }

    fn elementwise(&mut self) {
        const SHAPE: &[usize] = &[3, 5, 8];
        let awkward = |role, dtype, shape: &[usize]| Operand {
            values: Values::Awkward,
            ..operand(role, dtype, shape, Layout::Dense)
        };
        let anywhere = "Neg Abs Exp Sin Cos Tanh Erf Sigmoid Relu Silu Mish HardSwish Gelu LeakyRelu".split(' ');
        for (op, values) in anywhere.map(|op| (op, SIGNED)).chain(["Log", "Sqrt", "Rsqrt"].map(|op| (op, POSITIVE))) {
            self.sweep(op, "", PLAIN, &[("x", SHAPE, values, None)]);
            for dtype in [F32, F16] {
                self.add(op, "", vec![awkward("x", dtype, &[21])]);
            }
        }
        self.add("Gelu", "tanh: true", vec![awkward("x", F32, &[21])]);
        self.sweep("Gelu", "tanh: true", FLOATS, &[any("x", SHAPE)]);
        self.sweep("Clamp", "min: -1, max: 2", PLAIN, &[any("x", SHAPE)]);
        self.sweep("Scale", "by: -3, plus: 2", PLAIN, &[any("x", SHAPE)]);
        for op in ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Eq", "Lt", "Le", "Gt", "Ge"] {
            self.sweep(op, "", PLAIN, &[any("a", SHAPE), any("b", &[5, 1])]);
            self.add(op, "", vec![awkward("a", F32, &[21, 1]), awkward("b", F32, &[21])]);
        }
        self.sweep("Where", "", PLAIN, &[any("a", SHAPE), any("b", &[8]), ("cond", &[5, 8], SIGNED, Some(Bool))]);
    }

    fn rows(&mut self) {
        let x = any("x", &[3, 4, 264]);
        for op in ["Sum", "Mean", "Amax", "Amin"] {
            self.sweep(op, "axes: [-1]", PLAIN, &[x]);
            self.sweep(op, "axes: [0, 1], keep: true", &[F32], &[x]);
            self.sweep(op, "", &[F32], &[("x", &[1100, 257], POSITIVE, None)]);
        }
        self.sweep("ArgMax", "", PLAIN, &[x]);
        self.sweep("Softmax", "", PLAIN, &[x]);
        self.sweep("Softmax", "axis: 0", &[F32], &[any("x", &[20001, 2])]);
        self.sweep("LayerNorm", "", PLAIN, &[x, any("w", &[264]), any("bias", &[264])]);
        self.sweep("RmsNorm", "", PLAIN, &[x, any("w", &[264])]);
        self.sweep("GroupNorm", "groups: 2", PLAIN, &[x, any("w", &[4]), any("bias", &[4])]);
        self.sweep(
            "BatchNorm",
            "",
            PLAIN,
            &[x, any("mean", &[4]), ("var", &[4], POSITIVE, None), any("w", &[4]), any("bias", &[4])],
        );
    }

    fn products(&mut self) {
        let orders = (0..256).map(|digits: usize| (0..4).map(|place| digits >> (2 * place) & 3).collect::<Vec<_>>());
        for order in orders.filter(|order| (0..4).all(|axis| order.contains(&axis))) {
            for (&dtype, permutes_a) in FLOATS.iter().flat_map(|dtype| [(dtype, true), (dtype, false)]) {
                let [a, b] = [permutes_a, !permutes_a]
                    .map(|permutes| if permutes { Layout::Permuted(order.clone()) } else { Layout::Dense });
                self.add(
                    "MatMul",
                    "",
                    vec![operand("a", dtype, &[2, 3, 40, 72], a), operand("b", dtype, &[2, 3, 72, 48], b)],
                );
            }
        }
        for (&a, &b) in PLAIN.iter().flat_map(|a| PLAIN.iter().map(move |b| (a, b))) {
            self.add(
                "MatMul",
                "",
                vec![operand("a", a, &[70, 130], Layout::Dense), operand("b", b, &[130, 67], Layout::Dense)],
            );
        }
        self.sweep("MatMul", "", FLOATS, &[any("a", &[1, 2056]), any("b", &[2056, 72])]);
        self.sweep("MatMul", "", FLOATS, &[any("a", &[75, 257]), any("b", &[257])]);
        self.sweep("Linear", "", PLAIN, &[any("x", &[3, 264]), any("w", &[33, 264]), any("bias", &[33])]);
        self.sweep("Linear", "", FLOATS, &[any("x", &[2, 45, 2056]), any("w", &[72, 2056]), any("bias", &[72])]);
        let mut dense = |op, names: [&'static str; 2], [a, b]: [DType; 2], shapes: [&[usize]; 2]| {
            self.add(
                op,
                "",
                vec![operand(names[0], a, shapes[0], Layout::Dense), operand(names[1], b, shapes[1], Layout::Dense)],
            );
        };
        for &dtype in FLOATS {
            // Large enough for the largest tiles, with ragged edges; then for the shallow ones.
            dense("Linear", ["x", "w"], [dtype; 2], [&[2000, 584], &[2040, 584]]);
            dense("MatMul", ["a", "b"], [dtype; 2], [&[1100, 24], &[24, 2056]]);
        }
        for (&w, (x, rows)) in BLOCKS.iter().flat_map(|w| [(F32, 1), (BF16, 3), (F32, 40), (BF16, 40)].map(|x| (w, x)))
        {
            dense("Linear", ["x", "w"], [x, w], [&[rows, 512], &[72, 512]]);
        }
        dense("Linear", ["x", "w"], [BF16, DType::Q8_0], [&[250, 256], &[4100, 256]]);
    }

    fn images(&mut self) {
        let x = any("x", &[2, 16, 9, 7]);
        self.sweep("Conv2d", "pad: 1", FLOATS, &[x, any("w", &[24, 16, 3, 3]), any("bias", &[24])]);
        let large = [("x", &[4, 24, 63, 63]), ("w", &[64, 24, 3, 3])];
        self.add("Conv2d", "pad: 1", large.map(|(name, shape)| operand(name, F16, shape, Layout::Dense)).into());
        self.sweep("Conv2d", "groups: 2", FLOATS, &[x, any("w", &[24, 8, 1, 1])]);
        self.sweep(
            "Conv2d",
            "groups: 4, stride: [2, 1], pad: [2, 0, 1, 3], dilation: [1, 2]",
            FLOATS,
            &[x, any("w", &[12, 4, 3, 2])],
        );
        self.sweep("Conv2d", "groups: 16, pad: 1", FLOATS, &[x, any("w", &[16, 1, 3, 3]), any("bias", &[16])]);
        self.sweep(
            "ConvTranspose2d",
            "stride: 2, pad: 1, output_pad: 1, groups: 2",
            FLOATS,
            &[x, any("w", &[16, 5, 3, 3]), any("bias", &[10])],
        );
        let (offset, mask) = (any("offset", &[2, 36, 9, 7]), any("mask", &[2, 18, 9, 7]));
        for path in ["Direct", "Gemm", "CoopMat"] {
            self.sweep(
                "DeformConv2d",
                &format!("pad: 1, path: {path}"),
                FLOATS,
                &[x, any("w", &[22, 16, 3, 3]), offset, mask, any("bias", &[22])],
            );
        }
        self.sweep("DeformConv2d", "pad: 1", FLOATS, &[x, any("w", &[136, 16, 3, 3]), offset]);
        self.sweep("MaxPool2d", "kernel: 3, stride: 2, pad: 1", PLAIN, &[x]);
        self.sweep("AvgPool2d", "kernel: [2, 3], pad: 1", PLAIN, &[x]);
        self.sweep("Resize", "size: [13, 4]", PLAIN, &[x]);
        self.sweep("Resize", "size: [5, 20], align_corners: true", &[F32], &[x]);
        self.sweep("Resize", "size: [16, 5], mode: Nearest", PLAIN, &[x]);
    }

    fn attention(&mut self) {
        let positions = ("pos", &[5][..], Values::Between(0.0, 131_072.0), Some(I32));
        self.sweep("Rope", "", PLAIN, &[any("x", &[2, 3, 5, 16]), positions]);
        self.sweep("Rope", "interleaved: true", FLOATS, &[any("x", &[3, 5, 6]), positions]);
        let small = |role, shape: &'static [usize]| (role, shape, Values::Between(-1.5, 1.5), None);
        let (q, k, v) = (small("q", &[2, 4, 70, 32]), small("k", &[2, 2, 150, 32]), any("v", &[2, 2, 150, 64]));
        let at = |last| ("at", &[1][..], Values::Between(last / 2.0, last), Some(I32));
        self.sweep("Attention", "", FLOATS, &[q, k, v]);
        self.sweep("Attention", "causal: true", FLOATS, &[q, k, v, at(80.0)]);
        self.sweep("Attention", "scale: 0.1", FLOATS, &[q, k, v, ("mask", &[2, 1, 1, 150], SIGNED, Some(Bool))]);
        self.sweep("Attention", "causal: true", &[F16], &[q, k, v, any("mask", &[70, 150])]);
        self.sweep(
            "Attention",
            "causal: true",
            FLOATS,
            &[small("q", &[1, 2, 1, 20]), small("k", &[1, 1, 1500, 20]), any("v", &[1, 1, 1500, 5]), at(1499.0)],
        );
    }
}

pub fn cases() -> Vec<Case> {
    let mut catalogue = Catalogue::default();
    let families = [
        Catalogue::moves,
        Catalogue::copies,
        Catalogue::elementwise,
        Catalogue::rows,
        Catalogue::products,
        Catalogue::images,
        Catalogue::attention,
    ];
    families.into_iter().for_each(|family| family(&mut catalogue));
    catalogue.0
}

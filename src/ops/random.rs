//! `RandomUniform` and `RandomNormal`.

use super::definition::FieldKind;
use super::prelude::*;

#[derive(Clone, Copy, Debug)]
pub struct Random {
    pub seed: u64,
    /// Whether the graph gave the seed. If not, `ir/seeds.rs` chooses it once all the others are known.
    pub is_seeded: bool,
    pub is_normal: bool,
}

const COUNT: Field = Field { name: "count", kind: FieldKind::RunCount, is_required: false };
const FIELDS: &[Field] = &[COUNT, attribute("shape"), attribute("seed"), DTYPE];

fn random(args: &Args, is_normal: bool) -> Result<Typed> {
    if args.integers_in("count")?.shape.iter().any(|&size| size != 1) {
        return Err(args.error("count", "must have one element"));
    }
    let seed = args.count("seed", 0)?;
    let random = Random { seed: seed.unwrap_or(0) as u64, is_seeded: seed.is_some(), is_normal };
    typed(random, DType::F32, args.required("shape", args.lengths("shape", 0)?)?)
}

fn cases(cases: &mut Cases) {
    cases.dense("shape: [3, 1000], seed: 7", &[DType::I32], &[sample("count", &[1]).indices(1000)]);
    cases.dense("shape: [5, 7], dtype: F16", &[DType::I32], &[]);
}

impl Operation for Random {
    const DEFINITIONS: &'static [Definition] = &[
        op("RandomUniform", FIELDS, |args| random(args, false), cases),
        op("RandomNormal", FIELDS, |args| random(args, true), cases),
    ];

    fn properties(&self) -> Properties<'_> {
        let accuracy = if self.is_normal { Accuracy::Rounded } else { Accuracy::Exact };
        Properties::usual(Scalar::Float, accuracy)
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        const WIDTH: usize = 4;
        let count = task.get("count");
        let mut kernel = Kernel::new(shader!("random.comp"), "random", cx.caps.usual_threads());
        kernel.flag("IS_NORMAL", self.is_normal).uint("SEED_LOW", self.seed as u32 as usize);
        kernel.uint("SEED_HIGH", (self.seed >> 32) as usize);
        kernel.reader("load_count", &Space::flat(count.layout.rank()).access(count), Scalar::Int, 2, 1);
        kernel.sink(&task.sink, &Space::flat(task.shape.len()), Scalar::Float, WIDTH);
        cx.launch_threads(kernel, task.len().div_ceil(WIDTH))
    }
}

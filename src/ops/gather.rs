//! `Gather`.

use super::prelude::*;

#[derive(Clone, Debug)]
pub struct Gather {
    pub axis: usize,
    pub scalar: Scalar,
}

const FIELDS: &[Field] = &[tensor("x"), tensor("indices"), attribute("axis"), DTYPE];

fn gather(args: &Args) -> Result<Typed> {
    let (x, indices) = (args.get("x"), args.get("indices"));
    if !indices.dtype.is_integer() {
        return Err(args.error("indices", format_args!("must be I32, and is {}", indices.dtype)));
    }
    let axis = args.axis(x.shape.len(), Some(0))?;
    let dtype = if x.dtype.is_quantised() || x.is_weight { args.float } else { x.dtype };
    typed(Gather { axis, scalar: x.scalar() }, dtype, [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat())
}

fn cases(cases: &mut Cases) {
    cases.sweep("axis: 1", PLAIN, &[sample("x", &[3, 5, 8]), sample("indices", &[2, 3]).indices(5)]);
    cases.dense("", BLOCKS, &[sample("x", &[5, 512]), sample("indices", &[7]).indices(5)]);
}

impl Operation for Gather {
    const DEFINITIONS: &'static [Definition] = &[op("Gather", FIELDS, gather, cases)];

    fn properties(&self) -> Properties<'_> {
        Properties {
            fusion: Fusion::EPILOGUE,
            order: Order::RowMajor,
            blocks: Blocks::Reads,
            overwrites: None,
            arithmetic: self.scalar,
            accuracy: Accuracy::Exact,
        }
    }

    fn prepare(&mut self, _: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        Vec::new()
    }

    fn problem(&self, _: &Task, _: &Caps) -> Option<Problem> {
        None
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let (x, indices, axis) = (task.get("x"), task.get("indices"), self.axis);
        let (choices, after) = (x.shape()[axis], axis + indices.layout.rank());
        let source = Space::new(0..axis, [axis], axis + 1..x.layout.rank()).access(x);
        let chunk = source.extent(2);
        let width = if chunk >= 4 { task.sink.best_width() } else { 1 };
        let status = cx.status(format!("an index is out of range: axis {axis} has {choices} places"));

        let mut kernel = Kernel::new(shader!("gather.comp"), "gather", cx.caps.usual_threads());
        kernel
            .divisor("CHUNKS", chunk.div_ceil(width))
            .divisor("INDICES", indices.layout.len())
            .uint("CHOICES", choices);
        kernel.reader("load_index", &Space::flat(indices.layout.rank()).access(indices), Scalar::Int, 2, 1);
        kernel.reader("load_x", &source, self.scalar, 2, width).status("STATUS", status);
        kernel.sink(&task.sink, &Space::new(0..axis, axis..after, after..task.shape.len()), self.scalar, width);
        // Only the chosen rows are read.
        kernel.bytes = x.dtype.bytes(task.len()) + task.sink.output.bytes();
        cx.launch_threads(kernel, source.extent(0) * indices.layout.len() * chunk.div_ceil(width))
    }
}

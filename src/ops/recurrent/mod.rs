//! `Lstm`, `Gru` and `Rnn`. One matmul takes in the whole sequence, and one kernel then steps through it.

mod activation;

pub use activation::{Activation, Function};

use super::matmul::Matmul;
use super::prelude::*;
use crate::kernel::{BufferId, power_of_two};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Lstm,
    /// PyTorch's reset gate comes after the hidden matmul, and the original's before it.
    Gru {
        resets_first: bool,
    },
    Rnn,
}

#[derive(Clone, Copy, Debug)]
pub struct Recurrent {
    pub cell: Cell,
    pub is_reversed: bool,
    /// Of the gates, of the new value, and of an `Lstm`'s cell.
    pub activations: [Activation; 3],
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Lstm => 4,
            Self::Gru { .. } => 3,
            Self::Rnn => 1,
        }
    }
}

/// The fields that they all have, and their own.
macro_rules! fields {
    ($($field:expr),*) => {
        &[
            tensor("x"),
            tensor("w"),
            tensor("w_hidden"),
            optional(tensor("bias")),
            optional(tensor("bias_hidden")),
            optional(tensor("h")),
            optional(tensor("lengths")),
            $($field,)*
            attribute("activation"),
            attribute("alpha"),
            attribute("beta"),
            attribute("reverse"),
            DTYPE,
        ]
    };
}

fn recurrent(args: &Args, cell: Cell) -> Result<Typed> {
    let ([steps, batch, inputs], [_, hidden]) =
        (args.sizes("x", "[steps, batch, in]")?, args.sizes("w_hidden", "[gates · hidden, hidden]")?);
    let rows = cell.gates() * hidden;
    for (role, shape) in [
        ("w_hidden", &[rows, hidden][..]),
        ("w", &[rows, inputs]),
        ("bias", &[rows]),
        ("bias_hidden", &[rows]),
        ("h", &[batch, hidden]),
        ("c", &[batch, hidden]),
        ("lengths", &[batch]),
    ] {
        args.expect_shape(role, shape)?;
    }
    if args.optional("lengths").is_some() {
        args.integers_in("lengths")?;
    }
    let dtype = args.get("x").float_dtype();
    let activations = Activation::all(args, if args.flag("relu")? { Function::Relu } else { Function::Tanh })?;
    let typed =
        typed(Recurrent { cell, is_reversed: args.flag("reverse")?, activations }, dtype, [steps, batch, hidden])?
            .and(dtype, [batch, hidden]);
    Ok(if cell == Cell::Lstm { typed.and(dtype, [batch, hidden]) } else { typed })
}

fn gru(args: &Args) -> Result<Typed> {
    recurrent(args, Cell::Gru { resets_first: args.flag("reset_first")? })
}

fn rnn(args: &Args) -> Result<Typed> {
    recurrent(args, Cell::Rnn)
}

fn sweep(cases: &mut Cases, cell: Cell, variant: &str, activations: &[&str]) {
    let operands = |[steps, batch, inputs, hidden]: [usize; 4]| {
        let (rows, bound) = (cell.gates() * hidden, 1.0 / (hidden as f32).sqrt());
        let weights =
            [("w", &[rows, inputs][..]), ("w_hidden", &[rows, hidden]), ("bias", &[rows]), ("bias_hidden", &[rows])];
        let weights = weights.map(|(role, shape)| sample(role, shape).between(-bound, bound));
        [&[sample("x", &[steps, batch, inputs])][..], &weights].concat()
    };
    cases.sweep("", FLOATS, &operands([7, 3, 20, 13]));
    cases.dense("", &[DType::F32], &operands([40, 1, 64, 320])[..3]);
    cases.dense("", &[DType::F32], &operands([9000, 1, 2, 4]));
    let mut started =
        [operands([9, 4, 5, 32]), vec![sample("h", &[4, 32]), sample("lengths", &[4]).indices(10)]].concat();
    started.extend((cell == Cell::Lstm).then(|| sample("c", &[4, 32])));
    cases.dense(&format!("reverse: true, {variant}"), &[DType::F32], &started);
    for fields in activations {
        cases.dense(&format!("{fields}, alpha: [0.2, 0.7, 0.1], beta: 0.5"), &[DType::F32], &operands([5, 2, 6, 9]));
    }
}

/// The matmul of `x` and `w` for every step at once, into `gates`.
fn projection<'a>(task: &Task, gates: &'a Operand) -> Task<'a> {
    let mut matmul = Task::of(task.get("x"), gates.shape(), Sink::plain(gates.clone()));
    matmul.inputs.push(("w", task.get("w").clone()));
    matmul
}

impl Recurrent {
    /// The kernel, but for the steps that it takes.
    fn kernel(&self, caps: &Caps, task: &Task, gates: &Operand, status: BufferId) -> Kernel {
        /// The rows of weights whose loads a thread has in flight.
        const UNROLL: usize = 8;
        let (hidden, weights) = (task.shape[2].pinned(), task.get("w_hidden"));
        // A thread sums a vector of gates over a slice of the hidden state.
        let width = if weights.dtype.is_half() { 8 } else { 4 };
        let chunks = weights.shape()[1].pinned() / width;
        let max_threads = (1 << caps.max_threads.min(1024).ilog2()).min(caps.shared_bytes / (8 * width as u32)).max(1);
        let threads = power_of_two(chunks * hidden.div_ceil(UNROLL), 1 << max_threads.ilog2()).max(32) as usize;
        let slices = (threads / chunks).clamp(1, hidden.div_ceil(UNROLL)).min(16);

        let mut kernel = Kernel::new(shader!("recurrent.comp"), "recurrent", threads as u32);
        match self.cell {
            Cell::Lstm => kernel.flag("IS_LSTM", true),
            Cell::Gru { resets_first } => kernel.flag("IS_GRU", true).flag("RESETS_FIRST", resets_first),
            Cell::Rnn => &mut kernel,
        };
        for (activation, name) in self.activations.iter().zip(["GATE_ACTIVATION", "ACTIVATION", "CELL_ACTIVATION"]) {
            activation.attach(&mut kernel, name);
        }
        kernel.define("GATES", self.cell.gates()).define("HIDDEN", hidden).define("WIDTH", width);
        kernel.define("CHUNKS", chunks);
        kernel.define("SLICES", slices).define("UNROLL", UNROLL).flag("IS_REVERSED", self.is_reversed);
        kernel.uint("STEPS", task.shape[0]);
        kernel.reader("load_weights", &Space::rows(2, 1).access(weights), Scalar::Float, 2, width);
        kernel.reader("load_gates", &Space::by_axis().access(gates), Scalar::Float, 2, 1);
        let roles = ["bias", "bias_hidden", "h", "c", "lengths"];
        for (role, flag) in roles.into_iter().zip(["HAS_BIAS", "HAS_BIAS_HIDDEN", "HAS_H", "HAS_C", "HAS_LENGTHS"]) {
            let Some(given) = task.optional(role) else { continue };
            let (rank, scalar) = (given.layout.rank(), if role == "lengths" { Scalar::Int } else { Scalar::Float });
            kernel.flag(flag, true);
            kernel.reader(&format!("load_{role}"), &Space::rows(rank, rank - 1).access(given), scalar, 2, 1);
        }
        kernel.status("STATUS", status).sink(&task.sink, &Space::by_axis(), Scalar::Float, 1);
        for (number, last) in &task.later_results {
            kernel.flag(["STORES_H", "STORES_C"][number - 1], true);
            kernel.writer(["store_h", "store_c"][number - 1], &Space::rows(2, 1).access(last), 1);
        }
        kernel.shared_bytes = u32::try_from(4 * (hidden + slices * chunks * width)).unwrap_or(u32::MAX);
        kernel.loop_rounds = 2 + 2 * (slices * chunks).div_ceil(threads) * (2 + hidden.div_ceil(slices * UNROLL));
        kernel.flops = 2 * task.shape[1] * self.cell.gates() * hidden * hidden;
        kernel
    }
}

impl Operation for Recurrent {
    const DEFINITIONS: &'static [Definition] = &[
        op(
            "Lstm",
            fields!(optional(tensor("c")), attribute("gate_activation"), attribute("cell_activation")),
            |args| recurrent(args, Cell::Lstm),
            |cases| {
                sweep(
                    cases,
                    Cell::Lstm,
                    "",
                    &["gate_activation: HardSigmoid, activation: ScaledTanh, cell_activation: Softsign"],
                )
            },
        )
        .giving(&["y", "h", "c"]),
        op("Gru", fields!(attribute("reset_first"), attribute("gate_activation")), gru, |cases| {
            sweep(
                cases,
                Cell::Gru { resets_first: true },
                "reset_first: true",
                &["gate_activation: Affine, activation: Elu"],
            )
        })
        .giving(&["y", "h"]),
        op("Rnn", fields!(attribute("relu")), rnn, |cases| {
            sweep(
                cases,
                Cell::Rnn,
                "relu: true",
                &["activation: LeakyRelu", "activation: Softplus", "activation: ThresholdedRelu"],
            )
        })
        .giving(&["y", "h"]),
    ];

    fn properties(&self) -> Properties<'_> {
        Properties::usual(Scalar::Float, Accuracy::Rounded)
    }

    fn prepare(&mut self, operands: &[(Role, TensorType)], _: &Caps) -> Vec<Preparation> {
        let (rows, reason) = (operands[2].1.shape[0], "neighbouring threads read neighbouring gates' weights");
        let pack = Step::Pack { last_axes: vec![rows.next_multiple_of(8)], suffix: ":packed", reason };
        vec![Preparation::of("w_hidden", vec![Step::Widen { reason }, Step::Permute(vec![1, 0]), pack])]
    }

    fn lower(&self, cx: &mut Lowering, task: &Task) -> Result<()> {
        let [steps, batch, hidden] = [0, 1, 2].map(|axis| task.shape[axis]);
        let gates = cx.scratch(DType::F32, &[steps, batch, self.cell.gates() * hidden])?;
        if steps > 0 {
            Matmul::linear(3).lower(cx, &projection(task, &gates))?;
        }
        let status = cx.status(format!("a length is out of range: it must be from 0 to {steps:?}"));
        // Where a driver bounds loops, several launches take turns, and hand the state on.
        let rounds_of_a_step = self.kernel(cx.caps, task, &gates, status).loop_rounds;
        let max_steps =
            cx.caps.max_loop_rounds.map_or(steps.upper(), |rounds| rounds as usize / rounds_of_a_step).max(1);
        let launches = steps.div_ceil(max_steps).max(1).pinned();
        let carried = Space::by_axis()
            .access(&cx.scratch(DType::F32, &shape![if launches > 1 { batch } else { Size::ZERO }, hidden, 2])?);
        for launch in 0..launches {
            let (first, is_last) = (launch * max_steps, launch + 1 == launches);
            let (mut kernel, end) = (
                self.kernel(cx.caps, task, &gates, status),
                if is_last { steps } else { Size::from(first + max_steps) },
            );
            if first > 0 {
                kernel.flag("LOADS_CARRIED", true).reader("load_carried", &carried, Scalar::Float, 2, 2);
            }
            if !is_last {
                kernel.flag("STORES_CARRIED", true).writer("store_carried", &carried, 2);
            }
            kernel.uint("FIRST_STEP", first).uint("END_STEP", end).loop_rounds *= (end - first).upper().min(max_steps);
            kernel.flops *= end - first;
            cx.launch(kernel, batch)?;
        }
        Ok(())
    }
}

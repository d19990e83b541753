//! The recurrent ops.
//!
//! Carrying each value's worst error through every step would soon excuse anything. So each step starts from exact
//! values, and a second run, nudged by as much as a step may lose, shows how far those losses can grow.

use super::array::Array;
use super::operands::{Evaluate, Operands};
use super::real::{ELEMENTARY, Real};
use super::sums::dot;
use crate::error::{Error, ErrorKind, Result};
use crate::ops::recurrent::{Activation, Cell, Function, Recurrent};
use crate::tensor::uniform;

/// h, and then c.
type State = [Vec<Real>; 2];

fn tanh(x: Real) -> Real {
    x.through(f64::tanh).give_or_take(2.0 * ELEMENTARY)
}

fn sigmoid(x: Real) -> Real {
    x.through(|x| 1.0 / (1.0 + (-x).exp())).give_or_take(2.0 * ELEMENTARY)
}

fn activate(Activation { function, alpha, beta }: Activation, x: Real) -> Real {
    let [alpha, beta] = [alpha, beta].map(|number| Real::from(f64::from(number as f32)));
    let smooth =
        |function: &dyn Fn(f64) -> f64| x.through(function).computed(4.0 * ELEMENTARY).give_or_take(ELEMENTARY);
    match function {
        Function::Sigmoid => sigmoid(x),
        Function::Tanh => tanh(x),
        Function::Relu => x.larger(Real::ZERO),
        Function::Softsign => smooth(&|x| x / (1.0 + x.abs())),
        Function::Softplus => smooth(&|x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        Function::Elu => smooth(&|x| if x > 0.0 { x } else { alpha.value * x.exp_m1() }),
        Function::LeakyRelu => smooth(&|x| if x < 0.0 { alpha.value * x } else { x }),
        Function::ThresholdedRelu => x.through(|x| if x > alpha.value { x } else { 0.0 }),
        Function::Affine => alpha * x + beta,
        Function::HardSigmoid => (alpha * x + beta).through(|x| x.clamp(0.0, 1.0)),
        Function::ScaledTanh => alpha * tanh(beta * x),
    }
}

/// `w` · `vector` + `bias`, for the operands of those roles.
fn affine(operands: &Operands, w: &'static str, bias: &'static str, vector: &Array) -> Vec<Real> {
    let (w, bias) = (operands.get(w), operands.optional(bias));
    let row = |row| dot(vector.all(), w.row(row, vector.len()), None) + bias.map_or(Real::ZERO, |bias| bias.get(row));
    (0..w.shape[0]).map(row).collect()
}

impl Recurrent {
    fn step(&self, operands: &Operands, inputs: &[Real], [h, c]: &State) -> State {
        let of_state = |state: Array| affine(operands, "w_hidden", "bias_hidden", &state);
        let (hidden, from_state) = (h.len(), of_state(h.iter().copied().collect()));
        let gate = |gate: usize, unit: usize| inputs[gate * hidden + unit] + from_state[gate * hidden + unit];
        let each = |unit: &dyn Fn(usize) -> Real| Vec::from_iter((0..hidden).map(unit));
        let [of_gate, of_value, of_cell] = self.activations.map(|activation| move |x| activate(activation, x));
        match self.cell {
            Cell::Lstm => {
                let c =
                    each(&|unit| of_gate(gate(1, unit)) * c[unit] + of_gate(gate(0, unit)) * of_value(gate(2, unit)));
                [each(&|unit| of_gate(gate(3, unit)) * of_cell(c[unit])), c]
            }
            Cell::Gru { resets_first } => {
                let reset = each(&|unit| of_gate(gate(0, unit)));
                let recalled = match resets_first {
                    true => of_state((0..hidden).map(|unit| reset[unit] * h[unit]).collect()).split_off(2 * hidden),
                    false => each(&|unit| reset[unit] * from_state[2 * hidden + unit]),
                };
                let updated = |unit: usize| {
                    let kept = of_gate(gate(1, unit));
                    (Real::from(1.0) - kept) * of_value(inputs[2 * hidden + unit] + recalled[unit]) + kept * h[unit]
                };
                [each(&updated), c.clone()]
            }
            Cell::Rnn => [each(&|unit| of_value(gate(0, unit))), c.clone()],
        }
    }

    /// One sequence's h at each time, and its last state.
    fn run(&self, operands: &Operands, sequence: usize, length: usize) -> (Vec<Vec<Real>>, State) {
        /// How much further than the nudged run a device may drift.
        const MARGIN: f64 = 4.0;
        let (x, hidden) = (operands.get("x"), operands.shape[2]);
        let start = |role| {
            let given = operands.optional(role);
            Vec::from_iter((0..hidden).map(|unit| given.map_or(Real::ZERO, |given| given.at(&[sequence, unit]))))
        };
        let (mut state, mut outputs) = (["h", "c"].map(start), vec![vec![Real::ZERO; hidden]; x.shape[0]]);
        let (mut nudged, mut last, mut drift) = (state.clone(), state.clone(), [0f64; 2]);
        for step in 0..length {
            let time = if self.is_reversed { length - 1 - step } else { step };
            let inputs =
                affine(operands, "w", "bias", &x.row(time * x.shape[1] + sequence, x.shape[2]).iter().collect());
            (last, nudged) = (self.step(operands, &inputs, &state), self.step(operands, &inputs, &nudged));
            for part in 0..2 {
                let pairs = last[part].iter().zip(&nudged[part]);
                let distances = pairs.map(|(real, other)| Real::from(real.value).or(other.value.into()).error);
                drift[part] = distances.fold(drift[part], f64::max);
                for (unit, real) in last[part].iter_mut().enumerate() {
                    state[part][unit] = real.value.into();
                    nudged[part][unit] =
                        (nudged[part][unit].value + real.error * (uniform(unit as u64, step) - 0.25)).into();
                    *real = Real::new(real.value, real.error + MARGIN * drift[part]);
                }
            }
            outputs[time] = last[0].clone();
        }
        (outputs, last)
    }
}

impl Evaluate for Recurrent {
    fn evaluate(&self, operands: &Operands) -> Result<Vec<Array>> {
        let (steps, batch) = (operands.shape[0], operands.shape[1]);
        let lengths = operands.optional("lengths");
        let run = |sequence: usize| match lengths.map_or(steps as f64, |lengths| lengths.values[sequence]) {
            length if (0.0..=steps as f64).contains(&length) => Ok(self.run(operands, sequence, length as usize)),
            length => Err(Error::new(ErrorKind::Failed, format!("the length {length} is out of range"))),
        };
        let runs = (0..batch).map(run).collect::<Result<Vec<_>>>()?;
        let last = |part: usize| Array::from_fn(&operands.shape[1..], |at| runs[at[0]].1[part][at[1]]);
        Ok(vec![Array::from_fn(operands.shape, |at| runs[at[1]].0[at[0]][at[2]]), last(0), last(1)])
    }
}

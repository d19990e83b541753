//! What the stages of a run have told the host so far.

use crate::error::{Error, ErrorKind, Result};
use crate::ir::{HostRead, LoopEdge};
use crate::limits;
use crate::tensor::{DType, Tensor, Tensors};

pub struct Answer {
    /// The wait that it answers.
    pub read: HostRead,
    pub value: Tensor,
    /// At the head of a loop: what it carries and, once it has ended, what it has collected.
    pub loop_values: Tensors,
    collected: Vec<Collected>,
    rounds: usize,
}

/// One output of a loop's body, from each round so far.
struct Collected {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Answers(pub Vec<Answer>);

impl Answers {
    /// Takes in what a stage has ended with, given each `output` by its number. At the end of a round that replaces the
    /// answer at the loop's head, and all that came after it.
    pub fn take(&mut self, read: &HostRead, mut output: impl FnMut(usize) -> Result<Tensor>) -> Result<()> {
        let value = output(0)?;
        let mut answer = match read.edge {
            Some(LoopEdge { head, ends_round: true, .. }) => {
                self.0.truncate(head + 1);
                let earlier = self.0.pop().expect("a round starts at the head of its loop");
                Answer { value, rounds: earlier.rounds + 1, ..earlier }
            }
            _ => Answer { read: read.clone(), value, loop_values: Tensors::new(), collected: Vec::new(), rounds: 0 },
        };
        if let Some(edge) = read.edge {
            let outputs = (1..read.host_outputs()).map(output).collect::<Result<Vec<_>>>()?;
            answer.go_round(edge, outputs).map_err(|error| error.context(&read.reason))?;
        }
        self.0.push(answer);
        Ok(())
    }

    /// What a loop hands to its next stage as the input `name`.
    #[cfg(feature = "runtime")]
    pub fn loop_value(&self, name: &str) -> Option<&Tensor> {
        self.0.iter().find_map(|answer| answer.loop_values.get(name))
    }

    /// Adds all those to `values`.
    pub fn add_loop_values(&self, values: &mut Tensors) {
        for (name, tensor) in self.0.iter().flat_map(|answer| answer.loop_values.iter()) {
            values.insert(name, tensor.clone());
        }
    }
}

impl Answer {
    fn go_round(&mut self, LoopEdge { head, carried, .. }: LoopEdge, mut values: Vec<Tensor>) -> Result<()> {
        for (index, tensor) in values.split_off(carried).into_iter().enumerate() {
            let (dtype, shape) = (tensor.dtype(), tensor.shape());
            if index == self.collected.len() {
                self.collected.push(Collected { dtype, shape: shape.to_vec(), bytes: Vec::new() });
            }
            let all = &mut self.collected[index];
            if all.shape != shape {
                return Err(failed(format!("it collects {:?} in one round and {shape:?} in another", all.shape)));
            }
            if (all.bytes.len() + tensor.bytes().len()) as u64 > limits::HOST_TENSOR_BYTES {
                return Err(failed(format!(
                    "it has collected more than the limit of {}",
                    crate::text::bytes(limits::HOST_TENSOR_BYTES)
                )));
            }
            all.bytes.extend(tensor.bytes());
        }
        if self.value.to_f64().first().is_none_or(|&goes_on| goes_on == 0.0) {
            for Collected { dtype, shape, bytes } in self.collected.drain(..) {
                values.push(Tensor::new(dtype, &[&[self.rounds], &shape[..]].concat(), bytes)?);
            }
        } else if self.rounds >= limits::ROUNDS {
            return Err(failed(format!("it has not come after the limit of {} rounds", limits::ROUNDS)));
        }
        self.loop_values =
            values.into_iter().enumerate().map(|(index, value)| (format!("loop {head}:{index}"), value)).collect();
        Ok(())
    }
}

fn failed(message: String) -> Error {
    Error::new(ErrorKind::Failed, message)
}

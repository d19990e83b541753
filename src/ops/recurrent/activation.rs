//! The activations that a recurrent cell may have.

use crate::ops::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Sigmoid,
    Tanh,
    Relu,
    Softsign,
    Softplus,
    Elu,
    LeakyRelu,
    ThresholdedRelu,
    Affine,
    HardSigmoid,
    ScaledTanh,
}

#[derive(Clone, Copy, Debug)]
pub struct Activation {
    pub function: Function,
    pub alpha: f64,
    pub beta: f64,
}

impl Function {
    #[rustfmt::skip]
    pub const NAMES: &[(&str, Self)] = &[
        ("Sigmoid", Self::Sigmoid), ("Tanh", Self::Tanh), ("Relu", Self::Relu), ("Softsign", Self::Softsign),
        ("Softplus", Self::Softplus), ("Elu", Self::Elu), ("LeakyRelu", Self::LeakyRelu),
        ("ThresholdedRelu", Self::ThresholdedRelu), ("Affine", Self::Affine), ("HardSigmoid", Self::HardSigmoid),
        ("ScaledTanh", Self::ScaledTanh),
    ];

    /// How many it takes of alpha and then beta.
    pub fn parameters(self) -> usize {
        match self {
            Self::Sigmoid | Self::Tanh | Self::Relu | Self::Softsign | Self::Softplus => 0,
            Self::Elu | Self::LeakyRelu | Self::ThresholdedRelu => 1,
            Self::Affine | Self::HardSigmoid | Self::ScaledTanh => 2,
        }
    }

    fn glsl(self) -> &'static str {
        match self {
            Self::Sigmoid => "sigmoid",
            Self::Tanh => "hyperbolic_tangent",
            Self::Relu => "relu",
            Self::Softsign => "softsign",
            Self::Softplus => "softplus",
            Self::Elu => "elu",
            Self::LeakyRelu => "leaky_relu",
            Self::ThresholdedRelu => "thresholded_relu",
            Self::Affine => "affine",
            Self::HardSigmoid => "hard_sigmoid",
            Self::ScaledTanh => "scaled_tanh",
        }
    }
}

impl Activation {
    /// Those of the gates, of the new value and of the cell. `usual` is the default of the second.
    pub(super) fn all(args: &Args, usual: Function) -> Result<[Self; 3]> {
        let of = |slot: usize, field: &'static str, default: Function| {
            let function = args.choice(field, Function::NAMES)?.unwrap_or(default);
            let mut numbers = [0.0; 2];
            for (number, name) in numbers.iter_mut().zip(["alpha", "beta"]).take(function.parameters()) {
                *number = match args.required(name, args.numbers(name)?)?[..] {
                    [all] => all,
                    [gate, value, cell] => [gate, value, cell][slot],
                    _ => return Err(args.error(name, "must be one number or three")),
                };
            }
            Ok(Self { function, alpha: numbers[0], beta: numbers[1] })
        };
        Ok([
            of(0, "gate_activation", Function::Sigmoid)?,
            of(1, "activation", usual)?,
            of(2, "cell_activation", Function::Tanh)?,
        ])
    }

    /// Declares it as the macro `name(x)`.
    pub(super) fn attach(&self, kernel: &mut Kernel, name: &str) {
        let mut arguments = vec!["x".to_owned()];
        for (suffix, number) in
            [("ALPHA", self.alpha), ("BETA", self.beta)].into_iter().take(self.function.parameters())
        {
            let parameter = format!("{name}_{suffix}");
            kernel.float(&parameter, number);
            arguments.push(parameter);
        }
        kernel.define(&format!("{name}(x)"), format_args!("{}({})", self.function.glsl(), arguments.join(", ")));
    }
}

//! A graph's inputs and outputs, as C arrays.

use std::ffi::{CString, c_char};

use graphrun::{GraphInfo, InputInfo, TensorInfo};
use graphrun_ort::boundary::c_text;

use crate::status::Result;
use crate::tensor::{GRAPHRUN_MAX_RANK, GraphrunForm};

/// An input or an output of a graph.
#[repr(C)]
pub struct GraphrunPort {
    name: *const c_char,
    /// An open dimension has its default here, or else 0.
    form: GraphrunForm,
    /// The name of each dimension of an input that is open, and null for the others.
    open: [*const c_char; GRAPHRUN_MAX_RANK],
    /// An output's shape is known only if every dimension of the inputs has a value.
    has_shape: bool,
    /// Whether an input has a value when none is given.
    has_default: bool,
}

#[derive(Default)]
pub struct Ports {
    pub inputs: Vec<GraphrunPort>,
    pub outputs: Vec<GraphrunPort>,
    /// What those point to.
    texts: Vec<CString>,
}

impl Ports {
    pub fn new(info: &GraphInfo) -> Result<Self> {
        let mut ports = Self::default();
        ports.inputs = info.inputs().iter().map(|input| ports.input(input)).collect::<Result<_>>()?;
        ports.outputs = info.outputs().iter().map(|output| ports.output(output)).collect::<Result<_>>()?;
        Ok(ports)
    }

    fn keep(&mut self, text: &str) -> *const c_char {
        self.texts.push(c_text(text));
        self.texts[self.texts.len() - 1].as_ptr()
    }

    fn input(&mut self, input: &InputInfo) -> Result<GraphrunPort> {
        let sizes = Vec::from_iter(input.shape().iter().map(|dimension| dimension.size().unwrap_or(0)));
        let (form, mut open) = (GraphrunForm::new(Some(input.dtype()), &sizes)?, [std::ptr::null(); GRAPHRUN_MAX_RANK]);
        for (axis, dimension) in input.shape().iter().enumerate().filter(|(_, dimension)| !dimension.is_fixed()) {
            open[axis] = self.keep(dimension.name().unwrap_or_default());
        }
        Ok(GraphrunPort {
            name: self.keep(input.name()),
            form,
            open,
            has_shape: true,
            has_default: input.has_default(),
        })
    }

    fn output(&mut self, output: &TensorInfo) -> Result<GraphrunPort> {
        Ok(GraphrunPort {
            name: self.keep(output.name()),
            form: GraphrunForm::new(output.dtype(), output.shape().unwrap_or_default())?,
            open: [std::ptr::null(); GRAPHRUN_MAX_RANK],
            has_shape: output.shape().is_some(),
            has_default: false,
        })
    }
}

//! What a `DequantizeLinear` of bytes has read, for the ops that can work on the codes themselves.

use super::{Importer, Value};

/// The scale and the zero point broadcast with the codes.
#[derive(Clone, Copy)]
pub struct Dequantised {
    pub codes: Value,
    pub scale: Value,
    pub zero: Option<Value>,
}

impl Dequantised {
    pub fn parameters(self) -> impl Iterator<Item = Value> {
        [self.scale].into_iter().chain(self.zero)
    }

    pub fn is_per_tensor(self, cx: &Importer) -> bool {
        self.parameters().all(|parameter| cx.rank(parameter) == 0)
    }
}

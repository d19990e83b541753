use super::walk::{Importer, Value};
use crate::error::Result;
use crate::tensor::DType;
impl Importer<'_, '_> {
    pub fn narrow_type(&self, _: Value) -> Option<DType> {
        None
    }
    pub fn narrowed(&mut self, x: Value) -> Result<Value> {
        Ok(x)
    }
    pub fn model_type(&self, x: Value) -> DType {
        self.dtype(x)
    }
    pub fn widened(&mut self, x: Value) -> Result<Value> {
        Ok(x)
    }
}

//! Moving a plan to other values of its dimensions. Its steps, memory and barriers stay as they are.

use super::{Placement, Plan};
use crate::size::Size;

impl Plan {
    /// Any of its `sizes`, with the values that they have now.
    pub(crate) fn resized(&self, sizes: &[Size]) -> Vec<Size> {
        let mut sizes = sizes.to_vec();
        sizes.iter_mut().for_each(|size| size.update(&self.values));
        sizes
    }

    /// The `dimensions` must be admitted by its formulas.
    pub(crate) fn resize(&mut self, dimensions: &[i64]) {
        self.formulas.evaluate(dimensions, &mut self.values);
        let values = &self.values;
        self.steps.iter_mut().for_each(|step| step.dispatch.resize(values));
        for port in self.inputs.iter_mut().chain(&mut self.outputs).chain(&mut self.states) {
            port.offset_bytes.update(values);
            for (size, length) in port.sizes.iter_mut().zip(&mut port.shape) {
                size.update(values);
                *length = size.current();
            }
        }
        let next_shapes = self.caches.iter_mut().filter_map(|cache| cache.next_shape.as_mut());
        next_shapes.flatten().for_each(|size| size.update(values));
        for buffer in &mut self.buffers {
            if let Placement::Sizes(_, sizes) = &mut buffer.placement {
                sizes.iter_mut().for_each(|size| size.update(values));
            }
        }
    }
}

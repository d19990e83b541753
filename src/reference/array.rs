//! The reference's tensor: f64 values in row-major order, reached by coordinates alone.

use rayon::prelude::*;

use crate::limits::RANK;

#[derive(Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

/// Coordinates, of which as many are used as there are axes.
pub type Point = [usize; RANK];

/// The coordinates of element number `index` of `shape`.
pub fn point(shape: &[usize], mut index: usize) -> Point {
    let mut point = [0; RANK];
    for (coordinate, size) in point.iter_mut().zip(shape).rev() {
        (*coordinate, index) = (index % size, index / size);
    }
    point
}

impl Array {
    /// The array that holds `value(coordinates)` everywhere.
    pub fn from_fn(shape: &[usize], value: impl Fn(&[usize]) -> f64 + Sync) -> Self {
        let indices = (0..shape.iter().product()).into_par_iter().with_min_len(64);
        Self {
            shape: shape.to_vec(),
            values: indices.map(|index| value(&point(shape, index)[..shape.len()])).collect(),
        }
    }

    /// The element at `coordinates`, which broadcast: extra leading ones are ignored, as are those of unit axes.
    pub fn at(&self, coordinates: &[usize]) -> f64 {
        let own = coordinates[coordinates.len() - self.shape.len()..].iter().zip(&self.shape);
        self.values[own.fold(0, |index, (&coordinate, &size)| index * size + if size == 1 { 0 } else { coordinate })]
    }

    /// The element at `coordinates` once `change` has been applied to them.
    pub fn at_changed(&self, coordinates: &[usize], change: impl FnOnce(&mut Point)) -> f64 {
        let mut changed = [0; RANK];
        changed[..coordinates.len()].copy_from_slice(coordinates);
        change(&mut changed);
        self.at(&changed[..self.shape.len()])
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        let shape: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        Self::from_fn(&shape, |at| {
            self.at_changed(at, |source| axes.iter().zip(at).for_each(|(&axis, &index)| source[axis] = index))
        })
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    /// Row number `index`, where rows are `length` long.
    pub fn row(&self, index: usize, length: usize) -> &[f64] {
        &self.values[index * length..][..length]
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    // Separate sums, which the compiler can keep in one vector.
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let sums =
        a_chunks.iter().zip(b_chunks).fold([0.0; 8], |sums, (a, b)| std::array::from_fn(|i| sums[i] + a[i] * b[i]));
    sums.into_iter().chain(a_rest.iter().zip(b_rest).map(|(a, b)| a * b)).fold(0.0, |total, value| total + value)
}

/// The larger, or NaN if either is.
pub fn larger(a: f64, b: f64) -> f64 {
    if a.is_nan() || a > b { a } else { b }
}

/// The smaller, or NaN if either is.
pub fn smaller(a: f64, b: f64) -> f64 {
    if a.is_nan() || a < b { a } else { b }
}

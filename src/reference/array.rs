//! The reference's tensor: numbers in row-major order, reached by coordinates alone.

use rayon::prelude::*;

use super::real::Real;
use crate::limits::RANK;

#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
    /// One for each value, or none if all are exact.
    errors: Vec<f64>,
}

/// Neighbouring elements of an array. `errors` is empty if they are exact.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub values: &'a [f64],
    pub errors: &'a [f64],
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
    pub fn exact(shape: &[usize], values: Vec<f64>) -> Self {
        Self { shape: shape.to_vec(), values, errors: Vec::new() }
    }

    fn new(shape: &[usize], (values, errors): (Vec<f64>, Vec<f64>)) -> Self {
        let is_exact = errors.iter().all(|&error| error == 0.0);
        Self { shape: shape.to_vec(), values, errors: if is_exact { Vec::new() } else { errors } }
    }

    /// The array that holds `element(index)` at each row-major index.
    pub fn from_indices(shape: &[usize], element: impl Fn(usize) -> Real + Sync + Send) -> Self {
        let indices = (0..shape.iter().product()).into_par_iter().with_min_len(64);
        Self::new(shape, indices.map(element).map(|real| (real.value, real.error)).unzip())
    }

    /// The array that holds `element(coordinates)` everywhere.
    pub fn from_fn(shape: &[usize], element: impl Fn(&[usize]) -> Real + Sync + Send) -> Self {
        Self::from_indices(shape, |index| element(&point(shape, index)[..shape.len()]))
    }

    /// The array whose row number `index` is `row(index)`, where rows are `length` long. The last may be shorter.
    pub fn from_rows(shape: &[usize], length: usize, row: impl Fn(usize) -> Vec<Real> + Sync) -> Self {
        let len = shape.iter().product();
        let (mut values, mut errors) = (vec![0.0; len], vec![0.0; len]);
        let rows = values.par_chunks_mut(length.max(1)).zip(errors.par_chunks_mut(length.max(1)));
        rows.enumerate().for_each(|(index, (values, errors))| {
            for ((value, error), real) in values.iter_mut().zip(errors).zip(row(index)) {
                (*value, *error) = (real.value, real.error);
            }
        });
        Self::new(shape, (values, errors))
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// The element at a row-major index.
    pub fn get(&self, index: usize) -> Real {
        Real { value: self.values[index], error: self.errors.get(index).copied().unwrap_or(0.0) }
    }

    /// The element at `coordinates`, which broadcast: extra leading ones are ignored, as are those of unit axes.
    pub fn at(&self, coordinates: &[usize]) -> Real {
        let own = coordinates[coordinates.len() - self.shape.len()..].iter().zip(&self.shape);
        self.get(own.fold(0, |index, (&coordinate, &size)| index * size + if size == 1 { 0 } else { coordinate }))
    }

    /// The element at `coordinates` once `change` has been applied to them.
    pub fn at_changed(&self, coordinates: &[usize], change: impl FnOnce(&mut Point)) -> Real {
        let mut changed = [0; RANK];
        changed[..coordinates.len()].copy_from_slice(coordinates);
        change(&mut changed);
        self.at(&changed[..self.shape.len()])
    }

    pub fn map(&self, function: impl Fn(Real) -> Real + Sync + Send) -> Self {
        Self::from_indices(&self.shape, |index| function(self.get(index)))
    }

    pub fn permuted(&self, axes: &[usize]) -> Self {
        let shape: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        Self::from_fn(&shape, |at| {
            self.at_changed(at, |source| axes.iter().zip(at).for_each(|(&axis, &index)| source[axis] = index))
        })
    }

    /// This array with two axes exchanged.
    pub fn swapped(&self, one: usize, other: usize) -> Self {
        let mut axes = Vec::from_iter(0..self.shape.len());
        axes.swap(one, other);
        self.permuted(&axes)
    }

    pub fn reshaped(self, shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), ..self }
    }

    /// Row number `index`, where rows are `length` long.
    pub fn row(&self, index: usize, length: usize) -> Row<'_> {
        let range = index * length..(index + 1) * length;
        Row { values: &self.values[range.clone()], errors: self.errors.get(range).unwrap_or_default() }
    }

    /// All of its elements, as one row.
    pub fn all(&self) -> Row<'_> {
        self.row(0, self.len())
    }
}

/// A vector.
impl FromIterator<Real> for Array {
    fn from_iter<I: IntoIterator<Item = Real>>(elements: I) -> Self {
        let (values, errors): (Vec<f64>, Vec<f64>) = elements.into_iter().map(|real| (real.value, real.error)).unzip();
        Self::new(&[values.len()], (values, errors))
    }
}

impl Row<'_> {
    pub fn get(self, index: usize) -> Real {
        Real { value: self.values[index], error: self.errors.get(index).copied().unwrap_or(0.0) }
    }

    pub fn iter(self) -> impl Iterator<Item = Real> + Clone {
        (0..self.values.len()).map(move |index| self.get(index))
    }

    pub fn part(self, places: std::ops::Range<usize>) -> Self {
        Self { values: &self.values[places.clone()], errors: self.errors.get(places).unwrap_or_default() }
    }
}

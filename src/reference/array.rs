//! The reference's tensor: numbers in row-major order, reached by coordinates alone.

use rayon::prelude::*;

use super::real::Real;
use crate::error::Result;
use crate::limits::RANK;
use crate::tensor::{DType, Tensor};

#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
    /// One for each value, or none if all are exact.
    errors: Vec<f64>,
    /// The same, if any integer has a [`Real::rest`].
    rests: Vec<i16>,
}

/// Neighbouring elements of an array. `errors` is empty if they are exact.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub values: &'a [f64],
    pub errors: &'a [f64],
    rests: &'a [i16],
}

/// The values, errors and rests of some numbers.
type Columns = (Vec<f64>, (Vec<f64>, Vec<i16>));

fn fields(real: Real) -> (f64, (f64, i16)) {
    (real.value, (real.error, real.rest))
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
        Self { shape: shape.to_vec(), values, errors: Vec::new(), rests: Vec::new() }
    }

    /// The elements of `tensor`, exactly.
    pub fn of(tensor: &Tensor) -> Self {
        match tensor.dtype() {
            DType::I64 => Self::from_iter(tensor.to_i64().into_iter().map(Real::from)).reshaped(tensor.shape()),
            _ => Self::exact(tensor.shape(), tensor.to_f64()),
        }
    }

    pub fn to_tensor(&self, dtype: DType) -> Result<Tensor> {
        match dtype {
            DType::I64 => Tensor::from_slice(&self.shape, &Vec::from_iter(self.all().iter().map(Real::to_i64))),
            _ => Tensor::from_fn(dtype, &self.shape, |index| self.values[index]),
        }
    }

    fn new(shape: &[usize], (values, (errors, rests)): Columns) -> Self {
        let errors = if errors.iter().all(|&error| error == 0.0) { Vec::new() } else { errors };
        let rests = if rests.iter().all(|&rest| rest == 0) { Vec::new() } else { rests };
        Self { shape: shape.to_vec(), values, errors, rests }
    }

    /// The array that holds `element(index)` at each row-major index.
    pub fn from_indices(shape: &[usize], element: impl Fn(usize) -> Real + Sync + Send) -> Self {
        let indices = (0..shape.iter().product()).into_par_iter().with_min_len(64);
        Self::new(shape, indices.map(element).map(fields).unzip())
    }

    /// The array that holds `element(coordinates)` everywhere.
    pub fn from_fn(shape: &[usize], element: impl Fn(&[usize]) -> Real + Sync + Send) -> Self {
        Self::from_indices(shape, |index| element(&point(shape, index)[..shape.len()]))
    }

    /// The array whose row number `index` is `row(index)`, where rows are `length` long. The last may be shorter.
    pub fn from_rows(shape: &[usize], length: usize, row: impl Fn(usize) -> Vec<Real> + Sync) -> Self {
        let len = shape.iter().product();
        let (mut values, mut errors, mut rests) = (vec![0.0; len], vec![0.0; len], vec![0; len]);
        let length = length.max(1);
        let rows = (values.par_chunks_mut(length), errors.par_chunks_mut(length), rests.par_chunks_mut(length));
        rows.into_par_iter().enumerate().for_each(|(index, (values, errors, rests))| {
            for (place, real) in row(index).into_iter().take(values.len()).enumerate() {
                (values[place], (errors[place], rests[place])) = fields(real);
            }
        });
        Self::new(shape, (values, (errors, rests)))
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// The element at a row-major index.
    pub fn get(&self, index: usize) -> Real {
        self.all().get(index)
    }

    /// The element at `coordinates`, which broadcast: extra leading ones are ignored, as are those of unit axes.
    pub fn at(&self, coordinates: &[usize]) -> Real {
        let trailing = coordinates[coordinates.len() - self.shape.len()..].iter().zip(&self.shape);
        self.get(trailing.fold(0, |index, (&coordinate, &size)| index * size + if size == 1 { 0 } else { coordinate }))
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
        self.all().part(index * length..(index + 1) * length)
    }

    /// All of its elements, as one row.
    pub fn all(&self) -> Row<'_> {
        Row { values: &self.values, errors: &self.errors, rests: &self.rests }
    }
}

/// A vector.
impl FromIterator<Real> for Array {
    fn from_iter<I: IntoIterator<Item = Real>>(elements: I) -> Self {
        let columns: Columns = elements.into_iter().map(fields).unzip();
        Self::new(&[columns.0.len()], columns)
    }
}

impl Row<'_> {
    pub fn get(self, index: usize) -> Real {
        let (error, rest) = (self.errors.get(index).copied(), self.rests.get(index).copied());
        Real { value: self.values[index], error: error.unwrap_or(0.0), rest: rest.unwrap_or(0) }
    }

    pub fn iter(self) -> impl Iterator<Item = Real> + Clone {
        (0..self.values.len()).map(move |index| self.get(index))
    }

    pub fn part(self, places: std::ops::Range<usize>) -> Self {
        let (errors, rests) = (self.errors.get(places.clone()), self.rests.get(places.clone()));
        Self { values: &self.values[places], errors: errors.unwrap_or_default(), rests: rests.unwrap_or_default() }
    }
}

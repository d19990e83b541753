//! How much of an adapter's change is left once a tensor is stored.

/// A tensor that keeps less than this share of its change has lost much of it.
pub const LOW_SHARE: f64 = 0.8;

/// The stored change, projected on the intended one: the latter's dot products with the former, and with itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Projection {
    pub kept: f64,
    pub intended: f64,
}

impl Projection {
    pub fn of(before: &[f32], merged: &[f32], stored: &[f32]) -> Self {
        let mut total = Self::default();
        for ((before, merged), stored) in before.iter().zip(merged).zip(stored) {
            let (wanted, actual) = (f64::from(merged - before), f64::from(stored - before));
            total.add(Self { kept: wanted * actual, intended: wanted * wanted });
        }
        total
    }

    pub fn add(&mut self, other: Self) {
        self.kept += other.kept;
        self.intended += other.intended;
    }

    /// The share of the change that is kept, if there is any change.
    pub fn share(self) -> Option<f64> {
        (self.intended > 0.0).then(|| self.kept / self.intended)
    }
}

/// What a run found in storing one tensor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measurement {
    pub projection: Projection,
    /// Whether a merged value is beyond the range of the tensor's type.
    pub is_out_of_range: bool,
    /// The row with the largest intended change, and the square of that change.
    most_changed: (usize, f64),
}

impl Measurement {
    pub fn add_row(&mut self, row: usize, projection: Projection) {
        // The base or the adapter holds an infinity or a NaN, which no type would mend.
        if !projection.intended.is_finite() {
            return;
        }
        if projection.kept.is_finite() {
            self.projection.add(projection);
        } else {
            self.is_out_of_range = true;
        }
        // Rows arrive in any order, and the output must not depend on it.
        let (leader, largest) = self.most_changed;
        if projection.intended > largest || (projection.intended == largest && row < leader) {
            self.most_changed = (row, projection.intended);
        }
    }

    pub fn most_changed_row(&self) -> usize {
        self.most_changed.0
    }
}

/// What only a run can tell.
pub struct Measurements {
    /// For each recipe.
    pub tensors: Vec<Measurement>,
    /// How many tensors outgrew their scales.
    pub raised_scales: usize,
}

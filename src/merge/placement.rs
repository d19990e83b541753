//! How the tensor that an adapter was trained on lies in a stored one.

use std::ops::Range;

/// Consecutive rows of a stored tensor, which are consecutive rows of a trained one.
#[derive(Clone, Debug, PartialEq)]
pub struct Band {
    pub rows: Range<usize>,
    pub first_trained_row: usize,
    /// How many the trained tensor has in all.
    pub trained_rows: usize,
}

/// An axis along which items that were trained group by group are stored with the groups taking turns.
///
/// It begins at `start`, and repeats to the end of the axis. An item is `unit` indices long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interleave {
    pub start: usize,
    pub groups: usize,
    pub group_len: usize,
    pub unit: usize,
}

impl Interleave {
    fn trained_index(self, stored: usize) -> usize {
        let Some(offset) = stored.checked_sub(self.start) else { return stored };
        let item = offset / self.unit;
        let turn = item % (self.groups * self.group_len);
        let trained_item = item - turn + turn % self.groups * self.group_len + turn / self.groups;
        self.start + trained_item * self.unit + offset % self.unit
    }
}

/// What conversion to GGUF did to a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Conversion {
    pub rows: Option<Interleave>,
    /// This covers a row exactly once.
    pub columns: Option<Interleave>,
    /// Whether 1 has been added to every value.
    pub adds_one: bool,
    /// Whether rows of padding may have been cut from its end.
    pub is_trimmed: bool,
}

/// By default, the trained tensor is the stored one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub band: Option<Band>,
    pub conversion: Conversion,
}

impl Placement {
    /// Which of the tensor's `all` rows it covers.
    pub fn rows(&self, all: usize) -> Range<usize> {
        self.band.as_ref().map_or(0..all, |band| band.rows.clone())
    }

    /// The row, as trained, that is stored at `row`.
    pub fn trained_row(&self, row: usize) -> usize {
        match (&self.band, self.conversion.rows) {
            (Some(band), _) => row - band.rows.start + band.first_trained_row,
            (None, Some(interleave)) => interleave.trained_index(row),
            (None, None) => row,
        }
    }
}

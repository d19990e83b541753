//! Everything that happens to one tensor.

use std::collections::BTreeSet;
use std::ops::Range;

use super::base::Base;
use super::codec::Codec;
use super::delta::{Replacement, Update};
use super::element::ElementType;
use super::factor::{Factor, matrix_shape};
use super::placement::Placement;
use super::scales::Scales;
use crate::error::{Result, invalid};
use crate::io::Entry;
use crate::tensor::{DType, Tensor};

/// The values that a recipe starts from.
#[derive(Clone, Debug)]
pub struct Source {
    pub entry: Entry,
    /// Its shape in the model, which may not be the one that its file lists.
    pub shape: Vec<usize>,
    pub element: ElementType,
    pub scales: Option<Scales>,
}

#[derive(Clone, Debug)]
pub struct Recipe {
    /// A new tensor has none.
    pub source: Option<Source>,
    pub shape: Vec<usize>,
    /// Whether its first axis counts experts, whose rows then follow one another.
    pub is_stacked: bool,
    pub element: ElementType,
    /// Whether `element` was chosen because the tensor's own type would not keep its change.
    pub is_widened: bool,
    /// Whether `element` was seen to keep the change in a sample of its rows.
    pub is_sample_kept: bool,
    /// They come before every update, so that one adapter's saved copy of a layer cannot undo another's work.
    pub replacements: Vec<Replacement>,
    pub updates: Vec<Update>,
    /// Multiplies the result.
    pub gain: f64,
}

/// Consecutive rows that all have the same edits.
pub struct Section<'a> {
    pub rows: Range<usize>,
    pub replacement: Option<&'a Replacement>,
    pub updates: Vec<&'a Update>,
}

impl Section<'_> {
    pub fn is_edited(&self) -> bool {
        self.replacement.is_some() || !self.updates.is_empty()
    }

    /// Whether each row of the result depends on that row alone.
    pub fn is_row_wise(&self) -> bool {
        self.updates.iter().filter_map(|update| update.magnitude.as_ref()).all(|magnitude| magnitude.is_per_row)
    }
}

impl Recipe {
    /// A recipe that so far leaves the tensor `name` as it is.
    pub fn keeping(base: &Base, name: &str) -> Result<Self> {
        let mut recipe = Self::converting(base, name)?;
        if let Some((source, (stored, _))) = recipe.source.as_mut().zip(base.source(name)) {
            source.scales = Scales::find(base, stored, &source.shape, source.element)?;
            if let Some(scales) = source.scales.as_ref().filter(|_| stored != name) {
                return Err(invalid!("{name:?} is tied to {stored:?}, and cannot share its {:?}", scales.name));
            }
        }
        Ok(recipe)
    }

    /// The same for a tensor that will only change its type, for which its scales do not matter.
    pub fn converting(base: &Base, name: &str) -> Result<Self> {
        let (stored, entry) = base.source(name).ok_or_else(|| invalid!("the base has no tensor named {name:?}"))?;
        let is_usable = |element: &ElementType| match element {
            ElementType::Native(dtype) => dtype.is_float() || (dtype.is_quantised() && entry.shape.len() > 1),
            ElementType::Fp8(_) => true,
        };
        let element = ElementType::of(&entry.stored).filter(is_usable).ok_or_else(|| {
            invalid!("{name:?} is {} {:?}, which graphrun cannot merge into", entry.stored.name(), entry.shape)
        })?;
        let shape = base.shape(stored, entry)?;
        let source = Source { entry: entry.clone(), shape: shape.clone(), element, scales: None };
        Ok(Self { source: Some(source), ..Self::adding(&shape, element) })
    }

    /// A recipe for a tensor that owes nothing to the base.
    pub fn adding(shape: &[usize], element: ElementType) -> Self {
        Self {
            source: None,
            shape: shape.to_vec(),
            is_stacked: false,
            element,
            is_widened: false,
            is_sample_kept: false,
            replacements: Vec::new(),
            updates: Vec::new(),
            gain: 1.0,
        }
    }

    pub fn is_edited(&self) -> bool {
        !self.replacements.is_empty() || !self.updates.is_empty() || self.gain != 1.0
    }

    pub fn keeps_its_type(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.element == self.element)
    }

    /// Whether the result is the source, byte for byte.
    pub fn is_copy(&self) -> bool {
        !self.is_edited() && self.keeps_its_type()
    }

    /// The shape that the output's header gives it.
    pub fn listed_shape(&self) -> &[usize] {
        let unresized = self.source.as_ref().filter(|source| source.shape == self.shape);
        unresized.map_or(&self.shape, |source| &source.entry.shape)
    }

    fn as_matrix(&self, shape: &[usize]) -> [usize; 2] {
        match shape {
            &[experts, rows, columns] if self.is_stacked => [experts * rows, columns],
            _ => matrix_shape(shape),
        }
    }

    /// Its rows and columns.
    pub fn matrix(&self) -> [usize; 2] {
        self.as_matrix(&self.shape)
    }

    pub fn source_rows(&self) -> usize {
        self.source.as_ref().map_or(0, |source| self.as_matrix(&source.shape)[0])
    }

    pub fn has_grown(&self) -> bool {
        self.matrix()[0] > self.source_rows()
    }

    pub fn scales(&self) -> Option<&Scales> {
        self.source.as_ref()?.scales.as_ref()
    }

    /// The scales under which the result is stored.
    ///
    /// Some loaders ignore the scales of a weight that is not FP8, so a widened one holds its true values.
    pub fn output_scales(&self) -> Option<&Scales> {
        self.scales().filter(|_| !self.is_widened)
    }

    /// How many rows make whole blocks, in the base and in the output: 1 unless the file has reshaped the tensor.
    pub fn rows_in_whole_blocks(&self) -> usize {
        let block = self.element.block_len().max(self.source.as_ref().map_or(1, |source| source.element.block_len()));
        let columns = self.matrix()[1];
        (1..block).find(|rows| (rows * columns).is_multiple_of(block)).unwrap_or(block)
    }

    /// Whether a run works out how much of a section's change is stored.
    ///
    /// That costs several times as much as a merge into 16 bits, so there a sample may stand for it.
    pub fn is_measured(&self, section: &Section) -> bool {
        let is_exact = self.element == ElementType::Native(DType::F32);
        section.is_edited() && !is_exact && (self.element.is_quantised() || !self.is_sample_kept)
    }

    /// The type in which a graph takes or gives values that are stored as `element`, unless the host must convert them.
    pub fn graph_dtype(&self, element: ElementType) -> Option<DType> {
        match element {
            ElementType::Native(dtype) if self.scales().is_none() => Some(dtype),
            _ => None,
        }
    }

    /// Where the source's file has these rows.
    pub fn source_bytes(&self, source: &Source, rows: &Range<usize>) -> Range<usize> {
        let offset = |row: usize| source.entry.range.start + source.element.bytes(row * self.matrix()[1]) as usize;
        offset(rows.start)..offset(rows.end.min(self.source_rows()))
    }

    /// The source's part of these rows, as a graph takes it.
    pub fn load(&self, rows: &Range<usize>, shape: &[usize]) -> Result<Tensor> {
        let source = self.source.as_ref().ok_or_else(|| invalid!("a new tensor has no base"))?;
        let (file, bytes) = (&source.entry.file, self.source_bytes(source, rows));
        if let Some(dtype) = self.graph_dtype(source.element) {
            return Tensor::mapped(dtype, shape, file, bytes);
        }
        let codec = Codec { element: source.element, scales: self.scales(), first_row: rows.start };
        let values = codec.decode(&file.bytes()[bytes.clone()])?;
        file.release(bytes);
        Tensor::from_f32(shape, &values)
    }

    pub fn replace(&mut self, name: &str, new: Replacement, may_grow: bool) -> Result<()> {
        let may_grow = may_grow && self.scales().is_none();
        let (shape, [rows, columns], old_rows) = (new.values.axes(), new.values.shape(), self.source_rows());
        let misfit = invalid!("{} cannot replace {name:?}, whose shape is {:?}", new.values.describe(), self.shape);
        match &new.placement.band {
            Some(band) if [rows, columns] == [band.trained_rows, self.matrix()[1]] => {}
            Some(_) => return Err(misfit),
            None if shape.get(1..) != self.shape.get(1..) || rows < old_rows => return Err(misfit),
            None if rows > old_rows && !may_grow && !new.placement.conversion.is_trimmed => {
                return Err(misfit.help("this base's sizes are fixed; merge into the plain safetensors checkpoint"));
            }
            None => {}
        }
        if self.holds(&new) {
            return Ok(());
        }
        let new_rows = new.placement.rows(usize::MAX);
        let overlaps = |old: &&mut Replacement| {
            let old_rows = old.placement.rows(usize::MAX);
            old_rows.start < new_rows.end && new_rows.start < old_rows.end
        };
        match self.replacements.iter_mut().find(overlaps) {
            // Two moves towards the same values are one longer move.
            Some(old) if old.placement == new.placement && old.values == new.values => {
                old.strength = 1.0 - (1.0 - old.strength) * (1.0 - new.strength);
            }
            Some(_) => {
                let key = &new.values.key;
                return Err(invalid!("{key:?} replaces {name:?}, which another adapter replaces differently"));
            }
            None => {
                if may_grow && new.placement.band.is_none() {
                    self.shape = shape.to_vec();
                }
                self.replacements.push(new);
            }
        }
        Ok(())
    }

    /// Whether the source already has these values, as it does when PEFT saves a layer that it did not train.
    fn holds(&self, new: &Replacement) -> bool {
        let source = self.source.as_ref().filter(|source| source.scales.is_none());
        let stored_values = source.and_then(|source| Factor::new("", source.entry.tensor().ok()?).ok());
        new.placement == Placement::default() && stored_values.is_some_and(|values| values == new.values)
    }

    /// Forgets the edits that a scale of 0 turns off, since even they would requantise the tensor.
    pub fn drop_idle_edits(&mut self) {
        self.updates.retain(|update| update.strength != 0.0);
        let are_added_rows_needed = self.has_grown() && !self.updates.is_empty();
        self.replacements.retain(|new| are_added_rows_needed || new.strength != 0.0);
        if let Some(source) = self.source.as_ref().filter(|_| self.replacements.is_empty()) {
            self.shape = source.shape.clone();
        }
    }

    /// The rows at which an edit starts or ends.
    pub fn boundaries(&self) -> impl Iterator<Item = usize> {
        let replaced = self.replacements.iter().map(|new| &new.placement);
        let placements = replaced.chain(self.updates.iter().map(|update| &update.placement));
        placements.filter_map(|placement| placement.band.as_ref()).flat_map(|band| [band.rows.start, band.rows.end])
    }

    pub fn sections(&self) -> Vec<Section<'_>> {
        let all = self.matrix()[0];
        let cuts = Vec::from_iter(self.boundaries().chain([0, all]).collect::<BTreeSet<_>>());
        let section = |ends: &[usize]| Section { rows: ends[0]..ends[1], replacement: None, updates: Vec::new() };
        let mut sections: Vec<_> = cuts.windows(2).map(section).collect();
        let covered = |placement: &Placement| {
            let rows = placement.rows(all);
            cuts.partition_point(|&cut| cut < rows.start)..cuts.partition_point(|&cut| cut < rows.end)
        };
        for new in &self.replacements {
            sections[covered(&new.placement)].iter_mut().for_each(|section| section.replacement = Some(new));
        }
        for update in &self.updates {
            sections[covered(&update.placement)].iter_mut().for_each(|section| section.updates.push(update));
        }
        sections
    }
}

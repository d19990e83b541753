//! Matching every module of every adapter to the tensors of a base.

use std::collections::HashMap;

use indexmap::IndexMap;
use indexmap::map::Entry;

use super::adapter::keys::Parameter;
use super::adapter::module::Module;
use super::adapter::settings::Settings;
use super::adapter::{Adapter, RENAME_OR_SKIP, experts};
use super::base::Base;
use super::base::vocabulary::Vocabulary;
use super::delta::{Edit, Replacement, Update};
use super::element::ElementType;
use super::names::{Names, Target};
use super::placement::{Conversion, Placement};
use super::recipe::Recipe;
use super::{fit, heads};
use crate::error::{Error, Result, invalid};

/// By the name that the tensor has in the output.
pub type Recipes = IndexMap<String, Recipe>;

/// Adds the edits of one adapter.
struct Matcher<'a> {
    base: &'a Base,
    adapter: &'a Adapter,
    names: &'a Names<'a>,
    /// Whether the base's `c_attn` is `[in, out]`, if it has one that is not square.
    has_conv1d_layers: Option<bool>,
    recipes: &'a mut Recipes,
    /// For each tensor and range of its rows, the module that edits it.
    claimed: HashMap<(String, Option<[usize; 2]>), String>,
}

/// `trusts_layout` says that a GGUF base of an unknown architecture has the names and rows that were trained.
pub fn recipes(base: &Base, adapters: &[Adapter], trusts_layout: bool) -> Result<Recipes> {
    let trained_names = match base.architecture() {
        Some(architecture) => Names::as_trained(base.tensors()?, &architecture.rules(), architecture.keeps_names()),
        None => Names::as_trained(base.tensors()?, &[], true),
    };
    let has_conv1d_layers = has_conv1d_layers(base);
    let mut recipes = Recipes::new();
    for adapter in adapters {
        let mut add = || {
            check_formats(base, adapter, trusts_layout)?;
            let is_converted = matches!(adapter.settings, Settings::Gguf { .. });
            let names = if is_converted { &Names::as_stored(base.tensors()?) } else { &trained_names };
            let has_conv1d_layers = has_conv1d_layers.filter(|_| !is_converted);
            let mut matcher =
                Matcher { base, adapter, names, has_conv1d_layers, recipes: &mut recipes, claimed: HashMap::new() };
            let modules = experts::resolve(adapter, names)?;
            refuse(modules.into_iter().filter_map(|module| matcher.add(module).err()))
        };
        add().map_err(|error| error.context(adapter.path.display()))?;
    }
    // Shapes are checked last, because a later adapter's replacement may add rows.
    let checks =
        recipes.iter().flat_map(|(name, recipe)| recipe.updates.iter().map(|update| fit::check(recipe, name, update)));
    refuse(checks.filter_map(Result::err))?;
    recipes.values_mut().for_each(Recipe::drop_idle_edits);
    recipes.retain(|_, recipe| recipe.is_edited());
    Ok(recipes)
}

/// Refuses an adapter whose rows may be in another order than the base's.
fn check_formats(base: &Base, adapter: &Adapter, trusts_layout: bool) -> Result<()> {
    match (&adapter.settings, base.architecture()) {
        (Settings::Gguf { .. }, None) => Err(invalid!("it is a GGUF adapter, which fits only a GGUF base")),
        (Settings::Gguf { architecture: Some(stated), .. }, Some(base)) if *stated != base.name => {
            Err(invalid!("its architecture is {stated:?}, and the base's is {:?}", base.name))
        }
        (Settings::Gguf { .. }, _) => Ok(()),
        (_, Some(architecture)) if !architecture.is_known() && !trusts_layout => Err(architecture.unknown()),
        _ => Ok(()),
    }
}

/// GPT-2's `c_attn` always has more outputs than inputs, so its shape shows which way round it is.
fn has_conv1d_layers(base: &Base) -> Option<bool> {
    match base.entries.iter().find(|(name, _)| name.ends_with("c_attn.weight"))?.1.shape[..] {
        [rows, columns] if rows != columns => Some(rows < columns),
        _ => None,
    }
}

/// Fails with the first of `errors`, and lists the next few beneath it.
fn refuse(mut errors: impl Iterator<Item = Error>) -> Result<()> {
    const MAX_LISTED: usize = 16;
    let Some(first) = errors.next() else { return Ok(()) };
    let error = errors.by_ref().take(MAX_LISTED).fold(first, |first, next| first.note(next.message()));
    let more = errors.count();
    Err(if more == 0 { error } else { error.note(format!("and {more} more")) })
}

impl Matcher<'_> {
    fn add(&mut self, mut module: Module) -> Result<()> {
        let mut edits = module.take_edits(self.adapter, self.is_transposed(&module))?;
        edits.sort_by_key(|(_, edit)| matches!(edit, Edit::Update(_)));
        for (parameter, edit) in edits {
            let mut targets = self.names.find(&module.tensor(parameter), edit.key())?;
            // mlx-lm has no head but the embedding in a tied model, so its adapter changes both.
            if let (Settings::Mlx { .. }, Some(tie), [only]) =
                (&self.adapter.settings, self.base.vocabulary.tie(), &targets[..])
                && tie.is_head_tied
                && only.tensor == tie.source
            {
                targets.push(Target { tensor: &tie.head, ..only.clone() });
            }
            if targets.is_empty() {
                self.add_to_new_tensor(&module, parameter, edit)?;
            } else {
                targets.into_iter().try_for_each(|target| self.add_to(target, &module, edit.clone()))?;
            }
        }
        Ok(())
    }

    /// Whether a module's weight is stored `[in, out]`, as in GPT-2.
    ///
    /// PEFT decides this for each layer but saves only its last answer, so the base is believed before the flag.
    fn is_transposed(&self, module: &Module) -> bool {
        let flag = self.adapter.settings.config(&module.trained_path).is_some_and(|(config, _)| config.fan_in_fan_out);
        let is_one_of = |layers: &[&str]| layers.iter().any(|layer| module.path.ends_with(layer));
        if is_one_of(&["c_attn", "q_attn", "c_proj", "c_fc"]) {
            return self.has_conv1d_layers.unwrap_or(flag);
        }
        flag && !is_one_of(&heads::TASK_HEADS)
    }

    fn add_to(&mut self, target: Target, module: &Module, edit: Edit) -> Result<()> {
        let name = target.tensor;
        let rows = target.band.as_ref().map(|band| [band.rows.start, band.rows.end]);
        let claimant = module.tensor(Parameter::Weight);
        let earlier = self.claimed.insert((name.to_owned(), rows), claimant.clone());
        if let Some(other) = earlier.filter(|other| *other != claimant) {
            let other = other.trim_end_matches(".weight");
            return Err(invalid!("{:?} and the module {other:?} both match {name:?}", edit.key()));
        }
        let recipe = match self.recipes.entry(name.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Recipe { is_stacked: target.is_stacked, ..Recipe::keeping(self.base, name)? })
            }
        };
        if recipe.is_stacked != target.is_stacked {
            return Err(invalid!("{name:?} is edited both whole and expert by expert, as by {:?}", edit.key()));
        }
        let conversion = match (self.base.architecture(), &self.adapter.settings) {
            (None, _) | (_, Settings::Gguf { .. }) => Conversion::default(),
            (Some(architecture), _) => architecture.conversion(name, recipe.matrix())?,
        };
        let edit = if target.is_transposed { edit.transposed()? } else { edit };
        let placement = Placement { band: target.band, conversion };
        match edit {
            Edit::Update(update) => recipe.updates.push(Update { placement, ..*update }),
            Edit::Replace(new) => {
                let may_resize = self.base.architecture().is_none();
                if may_resize && heads::has_other_labels(name, recipe, &new.values) {
                    let updates = std::mem::take(&mut recipe.updates);
                    *recipe = Recipe { updates, ..Recipe::adding(new.values.axes(), recipe.element) };
                }
                recipe.replace(name, Replacement { placement, ..*new }, may_resize)?;
            }
        }
        Ok(())
    }

    /// Training may add a head that the base lacks.
    fn add_to_new_tensor(&mut self, module: &Module, parameter: Parameter, edit: Edit) -> Result<()> {
        let config = self.adapter.settings.config(&module.trained_path).map(|(config, _)| config);
        let may_be_new = self.base.architecture().is_none()
            && !self.base.is_pipeline()
            && heads::is_task_head(&module.path, config)
            && !self.names.is_within_a_layer(&module.path);
        let name = module.tensor(parameter);
        match edit {
            Edit::Update(update) if may_be_new && self.recipes.contains_key(&name) => {
                self.recipes[&name].updates.push(*update)
            }
            Edit::Replace(new) if may_be_new => {
                self.check_is_no_second_head(&new)?;
                let added = Recipe::adding(new.values.axes(), ElementType::Native(new.values.dtype()));
                self.recipes.entry(name.clone()).or_insert(added).replace(&name, *new, true)?;
            }
            edit => {
                let error = invalid!("{:?} matches no tensor of the base", edit.key()).help(RENAME_OR_SKIP);
                let lacks_only_bias = parameter == Parameter::Bias && self.names.has(&module.tensor(Parameter::Weight));
                let note = "the base has that module, but without a bias";
                return Err(if lacks_only_bias { error.note(note) } else { error });
            }
        }
        Ok(())
    }

    /// Under a name that is not its true one, a trained head would be written and never loaded.
    fn check_is_no_second_head(&self, new: &Replacement) -> Result<()> {
        let Vocabulary::UnknownHead { matrices, .. } = &self.base.vocabulary else { return Ok(()) };
        let ([rows, columns], embedding) = (new.values.shape(), &self.base.entries[&matrices[0]].shape);
        if columns == embedding[1] && rows >= embedding[0] {
            let error =
                invalid!("{:?} is a head, and graphrun does not know what this model calls its own", new.values.key);
            return Err(error.help(RENAME_OR_SKIP));
        }
        Ok(())
    }
}

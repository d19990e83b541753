//! Matching every module of every adapter to a tensor of the base.

use std::collections::HashMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use indexmap::map::Entry;

use super::adapter::{Adapter, PEFT_CONFIG};
use super::base::{Base, TASK_HEADS};
use super::module::{Edit, Module};
use super::names::Names;
use super::peft::Config;
use super::recipe::Recipe;
use crate::error::{Error, Result, invalid};

/// By the name that the tensor has in the output.
pub type Recipes = IndexMap<String, Recipe>;

struct Matcher<'a> {
    base: &'a Base,
    names: Names,
    recipes: Recipes,
    /// For each tensor, the module of the current adapter that edits it.
    claimed: HashMap<String, String>,
}

pub fn recipes(base: &Base, adapters: &[(PathBuf, f64)], warnings: &mut Vec<String>) -> Result<Recipes> {
    let mut matcher = Matcher { base, names: base.names(), recipes: Recipes::new(), claimed: HashMap::new() };
    for (path, strength) in adapters {
        if !(*strength as f32).is_finite() {
            return Err(invalid!("the scale of {} is {strength}, and must be a finite f32", path.display()));
        }
        let adapter = Adapter::open(path)?;
        if adapter.has_lost_its_scale() {
            let path = path.display();
            warnings.push(format!("{path} has PEFT's keys but no {PEFT_CONFIG}, so its alpha / rank is taken to be 1"));
        }
        let add = |module| matcher.add(module, adapter.config.as_ref(), *strength).err();
        refuse(adapter.modules.into_iter().filter_map(add).collect()).map_err(|error| error.context(path.display()))?;
        matcher.claimed.clear();
    }
    // Shapes are checked last, because a later adapter's replacement may add rows.
    let mut recipes = matcher.recipes;
    let checks =
        recipes.iter().flat_map(|(name, recipe)| recipe.updates.iter().map(|update| recipe.check(name, update)));
    refuse(checks.filter_map(Result::err).collect())?;
    recipes.values_mut().for_each(Recipe::drop_idle_edits);
    recipes.retain(|_, recipe| recipe.is_edited());
    Ok(recipes)
}

/// Fails with the first of `errors`, and lists the next few beneath it.
fn refuse(errors: Vec<Error>) -> Result<()> {
    const MOST_LISTED: usize = 16;
    let mut errors = errors.into_iter();
    let Some(first) = errors.next() else { return Ok(()) };
    let error = errors.by_ref().take(MOST_LISTED).fold(first, |first, next| first.note(next.message()));
    Err(if errors.len() == 0 { error } else { error.note(format!("and {} more", errors.len())) })
}

impl Matcher<'_> {
    fn add(&mut self, module: Module, config: Option<&Config>, strength: f64) -> Result<()> {
        let (path, may_grow) = (module.path().to_owned(), self.base.architecture().is_none());
        let may_be_new = may_grow && is_task_head(&path, config) && !self.names.is_within_a_layer(&path);
        let is_transposed = self.base.is_transposed(&path, config.is_some_and(|config| config.fan_in_fan_out));
        let mut edits = module.edits(config, strength, is_transposed)?;
        edits.sort_by_key(|(_, edit)| matches!(edit, Edit::Update(_)));

        for (parameter, edit) in edits {
            let found = self.names.find(&path, parameter, edit.key())?;
            let name = found.map_or_else(|| parameter.of(&path), str::to_owned);
            let recipe = match (self.recipes.entry(name.clone()), &edit) {
                (Entry::Occupied(known), _) if found.is_some() || may_be_new => known.into_mut(),
                (Entry::Vacant(place), _) if found.is_some() => place.insert(Recipe::keeping(self.base, &name)?),
                (Entry::Vacant(place), Edit::Replace(new)) if may_be_new => place.insert(Recipe::adding(&new.values)),
                _ => return Err(self.names.unmatched(&path, parameter, edit.key())),
            };
            if let Some(other) = self.claimed.insert(name.clone(), path.clone()).filter(|other| *other != path) {
                return Err(invalid!("{:?} and the module {other:?} both match {name:?}", edit.key()));
            }
            match edit {
                Edit::Replace(new) => recipe.replace(&name, new, may_grow)?,
                Edit::Update(update) => recipe.updates.push(*update),
            }
        }
        Ok(())
    }
}

/// Whether a module may be one that training added, as opposed to one of a layer that the base should have had.
fn is_task_head(module: &str, config: Option<&Config>) -> bool {
    let saved = config.into_iter().flat_map(|config| &config.modules_to_save).map(String::as_str);
    let outside_layers: Vec<_> = module.split('.').take_while(|word| word.parse::<usize>().is_err()).collect();
    let outside_layers = format!(".{}.", outside_layers.join("."));
    saved.chain(TASK_HEADS).any(|head| outside_layers.contains(&format!(".{head}.")))
}

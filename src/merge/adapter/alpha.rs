//! The alpha of an adapter whose files have none.

use super::keys::Part;
use super::module::Module;
use super::{ADAPTER_CONFIG, Scaling, Settings};
use crate::error::{Result, invalid};
use crate::merge::factor::Factor;
use crate::tensor::Tensor;

/// Gives the user's `alpha` to each module that has none, and says whether any took it.
///
/// Other trainers leave alpha out where it equals the rank. PEFT keeps it in the config alone, so no guess is safe.
pub fn fill_in(modules: &mut [Module], settings: &Settings, alpha: Option<f64>) -> Result<bool> {
    if let Some(alpha) = alpha.filter(|&alpha| !(alpha > 0.0 && (alpha as f32).is_normal())) {
        return Err(invalid!("its alpha is stated as {alpha}, and must be a positive f32"));
    }
    let lacks_alpha = |module: &&mut Module| {
        let is_unstated = matches!(settings.scaling(&module.trained_path), Scaling::Alpha { default: 0.0, .. });
        is_unstated && module.has_factors() && !module.has(Part::Alpha)
    };
    let mut is_taken = false;
    for module in modules.iter_mut().filter(lacks_alpha) {
        let has_rank = !(module.has(Part::KronFull(0)) && module.has(Part::KronFull(1)));
        match alpha {
            Some(alpha) if has_rank => {
                let stated = Tensor::from_f32(&[], &[alpha as f32])?;
                module.insert(Part::Alpha, Factor::new("the stated alpha", stated)?)?;
                is_taken = true;
            }
            _ if module.is_peft => {
                let error = invalid!("{:?} has PEFT's keys and no alpha, so its scale is unknown", module.path);
                let with_config = format!("give the folder that holds it and its {ADAPTER_CONFIG}");
                return Err(if has_rank {
                    error.help(format!("{with_config}, or state its alpha (the lora_alpha of its training)"))
                } else {
                    error.note("a LoKr of two full factors does not show its rank either").help(with_config)
                });
            }
            _ => {}
        }
    }
    Ok(is_taken)
}

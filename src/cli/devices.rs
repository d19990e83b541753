//! `graphrun devices`.

use clap::Args;
use graphrun::{Device, DeviceOptions};

use super::Outcome;
use super::options::open_device;
use super::output::out;

#[derive(Args)]
pub struct DevicesArgs {
    /// Print one device's capabilities, as a profile for --target
    #[arg(long)]
    dump: bool,
    /// The device to dump [default: the best GPU]
    #[arg(long, value_name = "INDEX|NAME", requires = "dump")]
    device: Option<String>,
}

pub fn devices(args: DevicesArgs) -> Outcome {
    if args.dump {
        out!("{}", open_device(args.device.as_deref(), DeviceOptions::new())?.target().to_ron().trim_end());
        return Ok(());
    }
    for (index, device) in Device::list()?.iter().enumerate() {
        let verdict = match device.target() {
            Err(error) => format!("unusable: {}", error.message()),
            Ok(target) if target != target.clone().without_workgroup_matrices() => {
                "KHR and NV2 cooperative matrices".to_owned()
            }
            Ok(target) if target != target.clone().without_subgroup_matrices() => "KHR cooperative matrices".to_owned(),
            Ok(_) => "no matrix units".to_owned(),
        };
        out!("{index}  {}: {}, {verdict}", device.name(), device.kind());
    }
    Ok(())
}

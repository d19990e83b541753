//! `graphrun selftest`: every op, dtype and layout on the user's own device, against the CPU reference.

mod case;
mod catalogue;

use clap::Args;
use graphrun::{Device, ErrorKind, Session, Target};
use rayon::prelude::*;

use super::options::DeviceArgs;
use super::output::out;
use super::{Failure, Outcome};
use case::Case;

#[derive(Args)]
pub struct SelftestArgs {
    /// Test only this op
    #[arg(long, value_name = "NAME")]
    op: Option<String>,
    #[command(flatten)]
    device: DeviceArgs,
}

enum Verdict {
    /// With the kernels that ran.
    Ok(String),
    Unsupported(String),
    Fail(String),
}

pub fn selftest(args: SelftestArgs) -> Outcome {
    let mut cases = catalogue::cases();
    if let Some(op) = &args.op {
        let known: indexmap::IndexSet<&str> = cases.iter().map(|case| case.op).collect();
        cases.retain(|case| case.op.eq_ignore_ascii_case(op));
        if cases.is_empty() {
            return Err(Failure::usage(format!(
                "there is no op named {op:?}; the ops are {}",
                Vec::from_iter(known).join(", ")
            )));
        }
    }
    let (device, target) = args.device.open()?;
    let (khr, nv2) = (target.clone().without_workgroup_matrices(), target.clone().without_subgroup_matrices());
    let neither = khr.clone().without_subgroup_matrices();
    // A case that can use matrix units runs on each tier that the target has.
    let mut tiers = vec![("", &neither)];
    tiers.extend([(", KHR", &khr), (", NV2", &nv2)].into_iter().filter(|tier| *tier.1 != neither));
    let whole = [("", &target)];
    let runs: Vec<_> = cases
        .iter()
        .flat_map(|case| (if case.uses_matrices { &tiers[..] } else { &whole }).iter().map(move |tier| (case, tier)))
        .collect();

    let mut totals = [0; 3];
    // Batches keep the report in order, and its lines coming.
    for batch in runs.chunks(32 * rayon::current_num_threads()) {
        let verdicts: Vec<Verdict> =
            batch.par_iter().with_max_len(1).map(|(case, (_, target))| judge(case, &device, target)).collect();
        for ((case, (tier, _)), verdict) in batch.iter().zip(verdicts) {
            let (total, word, detail) = match verdict {
                Verdict::Ok(kernels) => (0, "OK", kernels),
                Verdict::Fail(why) => (1, "FAIL", why),
                Verdict::Unsupported(why) => (2, "not supported", why),
            };
            totals[total] += 1;
            out!("{word:<13} {} {}{tier}: {detail}", case.op, case.description);
        }
    }
    let [ok, failed, unsupported] = totals;
    out!("\n{}: {ok} OK, {failed} FAIL, {unsupported} not supported", device.name());
    if failed == 0 { Ok(()) } else { Err(Failure::failed(format!("{failed} cases failed"))) }
}

fn judge(case: &Case, device: &Device, target: &Target) -> Verdict {
    let attempt = || {
        let (graph, inputs) = case.build()?;
        // Only planning may turn a case down. Once that has passed, any error is a failure.
        if let Some(refusal) =
            graph.plan_for(target, &inputs).err().filter(|error| error.kind() == ErrorKind::Unsupported)
        {
            return Ok(Verdict::Unsupported(refusal.causes().first().unwrap_or(&refusal).message().to_owned()));
        }
        let mut session = Session::with_target(device, &graph, target)?;
        let kernels: indexmap::IndexSet<String> =
            session.plan(&inputs)?.steps().iter().map(|step| step.kernel().to_owned()).collect();
        let kernels = Vec::from_iter(kernels).join(", ");
        graphrun::Result::Ok(match session.check(&inputs)?.into_iter().find(|verdict| !verdict.passes()) {
            Some(mismatch) => Verdict::Fail(format!("{kernels}: {mismatch}")),
            None => Verdict::Ok(kernels),
        })
    };
    attempt().unwrap_or_else(|error: graphrun::Error| Verdict::Fail(error.to_string()))
}

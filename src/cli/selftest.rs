//! `graphrun selftest`: every op, dtype and layout on the user's own device, against the CPU reference.

use std::path::PathBuf;

use clap::Args;
use graphrun::{Device, ErrorKind, SelfTest, Session, Step, Target};
use indexmap::IndexSet;
use rayon::prelude::*;

use super::options::DeviceArgs;
use super::output::out;
use super::report::{Report, Totals};
use super::{Failure, Outcome};

#[derive(Args)]
pub struct SelftestArgs {
    /// Test only this op
    #[arg(long, value_name = "NAME")]
    op: Option<String>,
    /// Write the device's profile, its driver, any failures and a few timings here, as JSON that holds nothing personal
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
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
    let mut cases = SelfTest::all();
    if let Some(op) = &args.op {
        let known: IndexSet<String> = cases.iter().map(|case| case.op().to_owned()).collect();
        cases.retain(|case| case.op().eq_ignore_ascii_case(op));
        if cases.is_empty() {
            let known = Vec::from_iter(known).join(", ");
            return Err(Failure::usage(format!("there is no op named {op:?}; the ops are {known}")));
        }
    }
    let (device, target) = args.device.open()?;

    let mut report = args.report.map(|path| Report::start(path, &device, &target)).transpose()?;
    let mut totals = Totals::default();
    // Batches keep the lines in order, and coming.
    for batch in cases.chunks(32 * rayon::current_num_threads()) {
        let verdicts: Vec<_> =
            batch.par_iter().with_max_len(1).map(|case| on_each_tier(case, &device, &target)).collect();
        for (case, verdicts) in batch.iter().zip(verdicts) {
            for (tier, verdict) in verdicts {
                let (total, word, detail) = match &verdict {
                    Verdict::Ok(kernels) => (&mut totals.ok, "OK", kernels),
                    Verdict::Fail(why) => (&mut totals.failed, "FAIL", why),
                    Verdict::Unsupported(why) => (&mut totals.unsupported, "not supported", why),
                };
                *total += 1;
                out!("{word:<13} {} {case}{tier}: {detail}", case.op());
                if let (Some(report), Verdict::Fail(why)) = (&mut report, &verdict) {
                    report.add_failure(case.op(), format!("{case}{tier}"), why);
                }
            }
        }
        report.iter_mut().try_for_each(|report| report.write(&totals, false))?;
    }
    if let Some(report) = &mut report {
        report.add_timings(&device, &target);
        report.write(&totals, true)?;
    }
    let Totals { ok, failed, unsupported } = totals;
    out!("\n{}: {ok} OK, {failed} FAIL, {unsupported} not supported", device.name());
    if failed == 0 { Ok(()) } else { Err(Failure::failed(format!("{failed} cases failed"))) }
}

/// Judges a case without matrix units, and then with each kind that the target has, if that changes its kernels.
fn on_each_tier(case: &SelfTest, device: &Device, target: &Target) -> Vec<(&'static str, Verdict)> {
    let (graph, inputs) = match case.build() {
        Ok(built) => built,
        Err(error) => return vec![("", Verdict::Fail(error.to_string()))],
    };
    let (khr, nv2) = (target.clone().without_workgroup_matrices(), target.clone().without_subgroup_matrices());
    let neither = khr.clone().without_subgroup_matrices();
    let (mut verdicts, mut seen) = (Vec::new(), Vec::new());
    for (tier, target) in [("", &neither), (", KHR", &khr), (", NV2", &nv2)] {
        let planned = graph.plan_for(target, &inputs);
        let kernels = planned.as_ref().ok().map(|plan| IndexSet::<_>::from_iter(plan.steps().iter().map(Step::kernel)));
        let kernels = kernels.map(|kernels| Vec::from_iter(kernels).join(", "));
        if seen.contains(&kernels) {
            continue;
        }
        seen.push(kernels.clone());
        let kernels = kernels.unwrap_or_default();
        // Only planning may turn a case down. Once that has passed, any error is a failure.
        let verdict = match planned {
            Err(refusal) if refusal.kind() == ErrorKind::Unsupported => {
                Verdict::Unsupported(refusal.causes().first().unwrap_or(&refusal).message().to_owned())
            }
            _ => match Session::with_target(device, &graph, target).and_then(|mut session| session.check(&inputs)) {
                Ok(checked) => match checked.iter().find(|verdict| !verdict.matches()) {
                    Some(mismatch) => Verdict::Fail(format!("{kernels}: {mismatch}")),
                    None => Verdict::Ok(kernels),
                },
                Err(error) => Verdict::Fail(error.to_string()),
            },
        };
        verdicts.push((tier, verdict));
    }
    verdicts
}

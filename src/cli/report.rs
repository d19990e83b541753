//! `graphrun selftest --report`: what a stranger can send about their device. It holds no path, user or host name.

use std::env::consts::{ARCH, OS};
use std::path::PathBuf;
use std::time::Duration;

use graphrun::{DType, Device, Graph, Session, Target, Tensors};
use serde_json::{Value, json};

use super::{Failure, Outcome};

/// A name, and an op on the operands below, which are small enough for a CPU driver.
const WORKLOADS: [(&str, &str); 4] = [
    ("copy 4096x1024", r#"Neg(x: "w")"#),
    ("linear 4096x1024, 1 row", r#"Linear(x: "row", w: "w")"#),
    ("linear 4096x1024, 256 rows", r#"Linear(x: "rows", w: "w")"#),
    ("attention 8x512x64", r#"Attention(q: "q", k: "q", v: "q")"#),
];
const OPERANDS: &str = r#"
    "w": (dtype: Float, shape: [4096, 1024], default: Normal(seed: 1, std: 0.03)),
    "row": (dtype: Float, shape: [1, 1024], default: Normal(seed: 2)),
    "rows": (dtype: Float, shape: [256, 1024], default: Normal(seed: 3)),
    "q": (dtype: Float, shape: [1, 8, 512, 64], default: Normal(seed: 4)),
"#;

#[derive(Default)]
pub struct Totals {
    pub ok: usize,
    pub failed: usize,
    pub unsupported: usize,
}

/// It is written anew as it grows, so that a driver's crash leaves all that was known until then.
pub struct Report {
    path: PathBuf,
    fields: Value,
    failures: Vec<Value>,
}

impl Report {
    pub fn start(path: PathBuf, device: &Device, target: &Target) -> Result<Self, Failure> {
        let fields = json!({
            "graphrun": env!("CARGO_PKG_VERSION"), "os": OS, "arch": ARCH, "device": device.name(),
            "driver": device.driver(), "profile": target.clone().without_tuning().to_ron(), "warnings": device.warnings(),
        });
        let mut report = Self { path, fields, failures: Vec::new() };
        report.write(&Totals::default(), false).map(|()| report)
    }

    pub fn add_failure(&mut self, op: &str, case: String, why: &str) {
        self.failures.push(json!({ "op": op, "case": case, "why": why }));
    }

    pub fn write(&mut self, Totals { ok, failed, unsupported }: &Totals, is_complete: bool) -> Outcome {
        self.fields["complete"] = json!(is_complete);
        self.fields["cases"] = json!({ "ok": ok, "failed": failed, "unsupported": unsupported });
        self.fields["failures"] = json!(self.failures);
        Ok(graphrun::write_file(&self.path, format!("{:#}\n", self.fields))?)
    }

    /// Times each workload in f16, with the target's matrix units if it has any, and without.
    pub fn add_timings(&mut self, device: &Device, target: &Target) {
        let target = target.clone().without_tuning();
        let plain = target.clone().without_workgroup_matrices().without_subgroup_matrices();
        let mut tiers = vec![(false, &plain)];
        tiers.extend((target != plain).then_some((true, &target)));
        let mut timings = Vec::new();
        for (name, op) in WORKLOADS {
            for &(has_matrices, target) in &tiers {
                let timed = time(op, device, target);
                let (us, error) = (timed.as_ref().ok(), timed.as_ref().err().map(graphrun::Error::message));
                timings.push(json!({ "work": name, "matrix_units": has_matrices, "us": us, "error": error }));
            }
        }
        self.fields["timings"] = json!(timings);
    }
}

fn time(op: &str, device: &Device, target: &Target) -> graphrun::Result<f64> {
    let text = format!(r#"Graph(version: 1, inputs: {{ {OPERANDS} }}, nodes: {{ "y": {op} }}, outputs: ["y"])"#);
    let mut session = Session::with_target(device, Graph::parse(&text)?.set_float(DType::F16)?, target)?;
    Ok(session.bench(&Tensors::new(), Duration::from_millis(800))?.gpu_us)
}

//! What a program can choose. docs/onnx-runtime.md describes each option.

use graphrun::{DType, Graph};

use crate::api::{Failure, Result};

/// ORT files a provider's options among the session's, under its name in small letters.
const PREFIX: &str = "ep.graphrunexecutionprovider.";
const NAMES: &str = "device, float, keep_f32, ranges, split and small_groups";

#[derive(Debug, Default)]
pub struct Options {
    pub device: Option<String>,
    pub float: Option<DType>,
    keep_f32: Vec<String>,
    /// Each dimension's name, and its size or range as [`Graph::set`] takes that.
    pub ranges: Vec<(String, String)>,
    pub split: Option<u64>,
    claims_small_groups: bool,
    /// Whether the program has forbidden ORT to use its CPU.
    pub has_no_fallback: bool,
}

fn listed(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}

impl Options {
    /// From all the `entries` of a session's configuration.
    pub fn read(entries: &[(String, String)]) -> Result<Self> {
        let mut options = Self::default();
        for (key, value) in entries {
            if let Some(name) = key.strip_prefix(PREFIX) {
                let blame = |cause| Failure::invalid(format!("the option {name:?} cannot be {value:?}: {cause}"));
                options.set(name, value.trim()).map_err(blame)?;
            }
            options.has_no_fallback |= key == "session.disable_cpu_ep_fallback" && value == "1";
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "device" => self.device = Some(value.to_owned()),
            "float" => {
                let is_allowed = |dtype: &DType| matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
                self.float = Some(value.parse().ok().filter(is_allowed).ok_or("it is f32, f16 or bf16")?);
            }
            "keep_f32" => self.keep_f32 = listed(value).map(str::to_owned).collect(),
            "ranges" => {
                for item in listed(value) {
                    let (name, range) = item.rsplit_once('=').ok_or("it is a list such as batch=1..8,tokens=1..512")?;
                    self.ranges.push((name.trim().to_owned(), range.trim().to_owned()));
                }
            }
            "split" => {
                let operations = value.parse::<f64>().ok().filter(|&operations| operations >= 1.0);
                self.split = Some(operations.ok_or("it is a count of operations, such as 20e9")? as u64);
            }
            "small_groups" => {
                self.claims_small_groups = match value.to_lowercase().as_str() {
                    "1" | "true" => true,
                    "0" | "false" => false,
                    _ => return Err("it is 0 or 1".to_owned()),
                }
            }
            _ => return Err(format!("the options are {NAMES}")),
        }
        Ok(())
    }

    pub fn claims_small_groups(&self) -> bool {
        self.claims_small_groups || self.has_no_fallback
    }

    pub fn set_precision(&self, graph: &mut Graph) -> graphrun::Result<()> {
        self.float.iter().try_for_each(|&float| graph.set_float(float).map(drop))?;
        self.keep_f32.iter().for_each(|pattern| _ = graph.keep_in_f32(pattern));
        Ok(())
    }
}

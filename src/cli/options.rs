//! The flags that several commands share.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use graphrun::{DType, Device, DeviceOptions, Graph, Session, Target, Tensors};

use super::Failure;
use super::inputs::read_inputs;
use super::output::{note, progress_bar};

#[derive(Args)]
pub struct GraphArgs {
    /// The graph: a .ron file, an .onnx model, or a .gguf language model
    #[arg(value_name = "FILE", required = true)]
    file: Option<PathBuf>,
    /// Inputs: a .safetensors or .npz file, matched by name, or NAME=x.npy, or a PNG or JPEG picture
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<PathBuf>,
    /// Take weights from this file or model folder
    #[arg(long, value_name = "NAME=PATH", value_parser = assignment)]
    weights: Vec<(String, String)>,
    /// Override a param, or give a named dimension a value or a range, as in tokens=1..512
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// What Float means, and what float weights are converted to: F32, F16 or BF16
    #[arg(long, value_name = "T")]
    float: Option<DType>,
    /// Keep in f32 the nodes of an ONNX model whose names match, where * stands for any text
    #[arg(long, value_name = "PATTERN")]
    keep_f32: Vec<String>,
    /// Keep the inputs that match a pattern as state, each taking its next value from an output, as in 'past_key_values.*=present.*'
    #[arg(long, value_name = "INPUTS=OUTPUTS", value_parser = assignment)]
    pair: Vec<(String, String)>,
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it needs a name, then `=`, then a value")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl GraphArgs {
    pub fn file(&self) -> &Path {
        self.file.as_deref().unwrap_or(Path::new(""))
    }

    /// Whether any flag is given beside the file.
    pub fn has_flags(&self) -> bool {
        let has_precision = self.float.is_some() || !self.keep_f32.is_empty();
        has_precision
            || !(self.inputs.is_empty() && self.weights.is_empty() && self.set.is_empty() && self.pair.is_empty())
    }

    pub fn load(&self) -> Result<(Graph, Tensors), Failure> {
        let (graph, inputs) = self.load_quietly()?;
        print_warnings(&graph);
        Ok((graph, inputs))
    }

    /// The same, for a caller that will add outputs before it calls [`print_warnings`].
    pub fn load_quietly(&self) -> Result<(Graph, Tensors), Failure> {
        let mut graph = Graph::load(self.file())?;
        self.set.iter().try_for_each(|(name, value)| graph.set(name, value).map(drop))?;
        self.weights.iter().try_for_each(|(name, path)| graph.set_weights(name, path).map(drop))?;
        self.float.map(|float| graph.set_float(float)).transpose()?;
        self.pair.iter().try_for_each(|(inputs, outputs)| graph.pair(inputs, outputs).map(drop))?;
        self.keep_f32.iter().for_each(|pattern| _ = graph.keep_in_f32(pattern));
        let mut inputs = Tensors::new();
        self.inputs.iter().try_for_each(|argument| read_inputs(&graph, argument, &mut inputs))?;
        Ok((graph, inputs))
    }
}

pub fn print_warnings(graph: &Graph) {
    const MAX_SHOWN: usize = 8;
    let warnings = graph.warnings();
    warnings.iter().take(MAX_SHOWN).for_each(|warning| note!("warning: {warning}"));
    if warnings.len() > MAX_SHOWN {
        note!("warning: and {} more like those", warnings.len() - MAX_SHOWN);
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum MatrixUnits {
    /// Whichever is faster
    #[default]
    All,
    /// Only KHR_cooperative_matrix
    Khr,
    /// Only NV_cooperative_matrix2
    Nv2,
    /// Neither
    None,
}

#[derive(Args)]
pub struct DeviceArgs {
    /// The device, by its index in `graphrun devices` or part of its name [default: the best GPU]
    #[arg(long, value_name = "INDEX|NAME")]
    device: Option<String>,
    /// `portable`, `device`, or a profile from `graphrun devices --dump`
    #[arg(long, value_name = "T")]
    target: Option<PathBuf>,
    /// Keep every node and inserted copy as a step of its own
    #[arg(long)]
    no_fuse: bool,
    /// Which cooperative matrices may be used
    #[arg(long, value_name = "KIND", value_enum, default_value_t)]
    matrix_units: MatrixUnits,
}

pub fn open_device(selector: Option<&str>, options: DeviceOptions) -> Result<Device, Failure> {
    let device = Device::open_with(&selector.into_iter().fold(options, DeviceOptions::select))?;
    device.warnings().iter().for_each(|warning| note!("warning: {warning}"));
    if device.is_cpu() && selector.is_none() {
        note!("note: no GPU was found, so this runs on the CPU, through lavapipe or its like: {}", device.name());
    }
    Ok(device)
}

impl DeviceArgs {
    /// The device, and the target to narrow it to.
    pub fn open(&self) -> Result<(Device, Target), Failure> {
        let profile = self.profile()?;
        let mut options = DeviceOptions::new();
        if matches!(self.matrix_units, MatrixUnits::None) || profile == Some(Target::portable()) {
            options = options.without_matrix_units();
        }
        let device = open_device(self.device.as_deref(), options)?;
        let target = self.restrict(profile.unwrap_or_else(|| device.target()));
        Ok((device, target))
    }

    /// The target for planning alone, which opens a device only if it is asked to.
    pub fn planning_target(&self) -> Result<Target, Failure> {
        match self.profile()? {
            Some(profile) => Ok(self.restrict(profile)),
            None if self.target.is_none() && self.device.is_none() => Ok(self.restrict(Target::portable())),
            None => self.open().map(|(_, target)| target),
        }
    }

    fn profile(&self) -> Result<Option<Target>, Failure> {
        match self.target.as_deref().filter(|&target| target != Path::new("device")) {
            None => Ok(None),
            Some(target) if target == Path::new("portable") => Ok(Some(Target::portable())),
            Some(path) if !path.exists() => {
                let choices = "`portable`, `device` or a profile";
                Err(Failure::usage(format!("--target is {choices}, and there is no file {}", path.display())))
            }
            Some(path) => Ok(Some(Target::load(path)?)),
        }
    }

    fn restrict(&self, target: Target) -> Target {
        let target = if self.no_fuse { target.without_fusion() } else { target };
        match self.matrix_units {
            MatrixUnits::All => target,
            MatrixUnits::Khr => target.without_workgroup_matrices(),
            MatrixUnits::Nv2 => target.without_subgroup_matrices(),
            MatrixUnits::None => target.without_workgroup_matrices().without_subgroup_matrices(),
        }
    }
}

#[derive(Args)]
pub struct SessionArgs {
    #[command(flatten)]
    pub device: DeviceArgs,
    /// Cut the run into submissions of about this many billion operations, to stay clear of a display's watchdog
    #[arg(long, value_name = "GIGAOPS", num_args = 0..=1, require_equals = true, default_missing_value = "20")]
    split: Option<f64>,
}

impl SessionArgs {
    /// A session that shows a progress bar while it loads large weights.
    pub fn session(&self, device: &Device, graph: &Graph, target: &Target) -> Result<Session, Failure> {
        const WORTH_A_BAR: u64 = 32 << 20;
        if self.split.is_some_and(|split| split.is_nan() || split <= 0.0) {
            return Err(Failure::usage("--split must be above 0"));
        }
        let (mut session, mut bar) = (Session::with_target(device, graph, target)?, None);
        session.split_submissions(self.split.map(|split| (split * 1e9) as u64)).on_progress(move |done, total| {
            if total >= WORTH_A_BAR {
                bar.get_or_insert_with(|| progress_bar(total, "loading weights")).set_position(done);
                bar.take_if(|_| done == total).inspect(|bar| bar.finish_and_clear());
            }
        });
        Ok(session)
    }
}

//! A graph on a device.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use graphrun::{Element, FileAccess, Graph, GraphInfo};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::MutexExt;

use crate::arrays::{Array, HostTensor, MIN_DETACHED_BYTES, Source, type_name};
use crate::device::{Device, DeviceTensor};
use crate::errors::OrRaise;
use crate::info::{Param, Port};
use crate::inputs::{self, Named};
use crate::plan::Plan;
use crate::process::{Owned, claim_process};

/// How often a wait looks for Ctrl-C.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options {
    float: Option<String>,
    keep_f32: Vec<String>,
    params: Vec<(String, String)>,
    pairs: Vec<(String, String)>,
    weights: Vec<(String, PathBuf)>,
    outputs: Vec<String>,
    mmap: bool,
    keep_weights: bool,
    split: Option<u64>,
}

/// Where a graph comes from.
#[derive(FromPyObject)]
enum Origin {
    /// An ONNX model, with its external data by location.
    Memory(PyBackedBytes, Vec<(String, PyBackedBytes)>),
    Path(PathBuf),
}

/// Python's `bytes` never change, so no panic can leave them half written.
struct Immutable(AssertUnwindSafe<PyBackedBytes>);

impl AsRef<[u8]> for Immutable {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Origin {
    fn read(self, access: FileAccess) -> graphrun::Result<Graph> {
        let held = |bytes| Immutable(AssertUnwindSafe(bytes));
        match self {
            Self::Memory(model, files) => {
                Graph::from_onnx_with(held(model), files.into_iter().map(|(location, data)| (location, held(data))))
            }
            Self::Path(path) => Graph::load_with(path, access),
        }
    }
}

type Object<'py> = Bound<'py, PyAny>;

/// The fields of `graphrun.Timing`.
#[derive(IntoPyObject)]
struct Timing {
    gpu_us: f64,
    wall_us: f64,
    runs: usize,
    steps: Vec<(String, f64)>,
}

/// The fields of `graphrun.Verdict`.
#[derive(IntoPyObject)]
struct Verdict {
    name: String,
    passes: bool,
    error: f64,
    tolerance: f64,
    node: Option<String>,
    report: String,
}

#[pyclass(frozen)]
pub struct Session {
    inner: Owned<Mutex<graphrun::Session>>,
    cancellation: Arc<AtomicBool>,
    outputs: Vec<String>,
}

struct Output<'a>(&'a mut graphrun::Session, &'a str);

impl Source for Output<'_> {
    fn copy_to<T: Element>(&mut self, values: &mut [T]) -> graphrun::Result<()> {
        self.0.output_into(self.1, values)
    }
}

impl Session {
    fn lock(&self, py: Python) -> PyResult<MutexGuard<'_, graphrun::Session>> {
        claim_process()?;
        Ok(self.inner.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner))
    }

    fn detached<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut graphrun::Session) -> graphrun::Result<T> + Send,
    ) -> PyResult<T> {
        let session = &mut *self.lock(py)?;
        py.detach(|| work(session)).or_raise()
    }

    fn info(&self, py: Python) -> PyResult<GraphInfo> {
        self.detached(py, |session| Ok(session.graph().info()))
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(py: Python, origin: Origin, device: &Device, options: Options) -> PyResult<Self> {
        let open = || {
            let mut graph = origin.read(if options.mmap { FileAccess::Mapped } else { FileAccess::Copied })?;
            options.params.iter().try_for_each(|(name, value)| graph.set(name, value).map(drop))?;
            options.weights.iter().try_for_each(|(name, path)| graph.set_weights(name, path).map(drop))?;
            options.float.iter().try_for_each(|float| graph.set_float(float.parse()?).map(drop))?;
            options.keep_f32.iter().for_each(|pattern| _ = graph.keep_in_f32(pattern));
            options.outputs.iter().for_each(|path| _ = graph.add_output(path));
            options.pairs.iter().try_for_each(|(inputs, outputs)| graph.pair(inputs, outputs).map(drop))?;
            let mut session = graphrun::Session::new(&device.0, &graph)?;
            session.keep_weights(options.keep_weights).split_submissions(options.split);
            let outputs = graph.output_names().map(str::to_owned).collect();
            Ok(Self { cancellation: session.cancellation(), inner: Mutex::new(session).into(), outputs })
        };
        py.detach(open).or_raise()
    }

    /// The type that each float input is converted to.
    fn float_inputs(&self, py: Python) -> PyResult<Vec<(String, String)>> {
        self.detached(py, |session| {
            let graph = session.graph();
            let typed = graph.input_names().filter_map(|name| Some((name, graph.input_dtype(name)?)));
            let floats = typed.filter(|(_, dtype)| dtype.is_float());
            Ok(floats.map(|(name, dtype)| (name.to_owned(), dtype.to_string())).collect())
        })
    }

    /// Makes the call that is under way fail soon, and any later one that would run the graph.
    fn cancel(&self) {
        self.cancellation.store(true, Ordering::Relaxed);
    }

    fn wait_idle(&self, py: Python) -> PyResult<()> {
        self.detached(py, graphrun::Session::wait_idle)
    }

    fn inputs(&self, py: Python) -> PyResult<Vec<Port>> {
        Ok(self.info(py)?.inputs().iter().map(Port::from).collect())
    }

    fn outputs(&self, py: Python) -> PyResult<Vec<Port>> {
        Ok(self.info(py)?.outputs().iter().map(Port::from).collect())
    }

    fn params(&self, py: Python) -> PyResult<Vec<(String, Option<Param>)>> {
        let info = self.info(py)?;
        Ok(info.params().iter().map(|param| (param.name().to_owned(), param.data().and_then(Param::of))).collect())
    }

    /// Runs, and gives for each output a device tensor or else what `array_for` returns for its name, type and shape,
    /// which is filled. Unless it `may_plan`, it does nothing if it has no plan for these inputs.
    fn run<'py>(
        &self,
        py: Python<'py>,
        named: Named,
        array_for: Option<Bound<'py, PyAny>>,
        may_plan: bool,
    ) -> PyResult<Option<Vec<(&str, Object<'py>)>>> {
        let (inputs, session) = (inputs::borrowed(&named)?, &mut *self.lock(py)?);
        if !may_plan && !session.has_plan(&inputs) {
            return Ok(None);
        }
        session.download_outputs(array_for.is_some());
        py.detach(|| {
            let mut run = session.submit(&inputs).or_raise()?;
            while !run.wait_for(SIGNAL_PERIOD) {
                Python::attach(|py| py.check_signals())?;
            }
            run.wait().or_raise()
        })?;
        let names = Vec::from_iter(self.outputs.iter().map(String::as_str));
        let mut outputs = Vec::new();
        let Some(array_for) = array_for else {
            for (name, tensor) in names.iter().zip(py.detach(|| session.device_outputs(&names)).or_raise()?) {
                outputs.push((*name, Bound::new(py, DeviceTensor(tensor.into()))?.into_any()));
            }
            return Ok(Some(outputs));
        };
        for name in names {
            let dtype = session.output_dtype(name).or_raise()?;
            let made = array_for.call1((name, type_name(dtype), session.output_shape(name).or_raise()?))?;
            let ((result, mut array), mut source) = (made.extract::<(Bound<PyAny>, Array)>()?, Output(session, name));
            if array.bytes() < MIN_DETACHED_BYTES {
                array.fill(&mut source)
            } else {
                py.detach(|| array.fill(&mut source))
            }?;
            outputs.push((name, result));
        }
        Ok(Some(outputs))
    }

    fn plan(&self, py: Python, named: Named) -> PyResult<Plan> {
        let inputs = inputs::borrowed(&named)?;
        self.detached(py, |session| session.plan_for(&inputs).cloned().map(Plan))
    }

    fn prepare(&self, py: Python, named: Named) -> PyResult<()> {
        let inputs = inputs::borrowed(&named)?;
        self.detached(py, |session| session.prepare(&inputs).map(drop))
    }

    fn plans_made(&self, py: Python) -> PyResult<Vec<usize>> {
        Ok(self.lock(py)?.plans_made().to_vec())
    }

    fn bench(&self, py: Python, named: Named, duration: Duration) -> PyResult<Timing> {
        let inputs = inputs::copied_to_host(&named)?;
        self.detached(py, |session| {
            let graphrun::Timing { gpu_us, wall_us, runs, step_us, .. } = session.bench(&inputs, duration)?;
            let nodes = session.stages().flat_map(|plan| plan.steps()).map(|step| step.node().to_owned());
            Ok(Timing { gpu_us, wall_us, runs, steps: nodes.zip(step_us).collect() })
        })
    }

    fn check(&self, py: Python, named: Named) -> PyResult<Vec<Verdict>> {
        let inputs = inputs::copied_to_host(&named)?;
        let verdict = |comparison: &graphrun::Comparison| Verdict {
            name: comparison.name().to_owned(),
            passes: comparison.passes(),
            error: comparison.error(),
            tolerance: comparison.tolerance(),
            node: comparison.node().map(str::to_owned),
            report: comparison.to_string(),
        };
        Ok(self.detached(py, |session| session.check(&inputs))?.iter().map(verdict).collect())
    }

    fn set_weights(&self, py: Python, name: &str, path: PathBuf) -> PyResult<()> {
        self.detached(py, |session| session.set_weights(name, path).map(drop))
    }

    fn state_paths(&self, py: Python) -> PyResult<Vec<String>> {
        self.detached(py, graphrun::Session::state_paths)
    }

    fn read_state(&self, py: Python, path: &str) -> PyResult<HostTensor> {
        HostTensor::new(py, &self.detached(py, |session| session.read_state(path))?)
    }

    fn write_state(&self, py: Python, path: &str, array: Array) -> PyResult<()> {
        let tensor = array.tensor()?;
        self.detached(py, |session| session.write_state(path, &tensor.to_tensor()?))
    }

    fn reset_state(&self, py: Python) -> PyResult<()> {
        self.detached(py, graphrun::Session::reset_state)
    }
}

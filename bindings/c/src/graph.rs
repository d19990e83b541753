//! Graphs, and the choices that are made for them before a session opens.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use graphrun::{FileAccess, Graph, Target};

use crate::device::GraphrunDevice;
use crate::pointers::{self, array, free, new_handle, new_text, put, shared, text, unique};
use crate::ports::{GraphrunPort, Ports};
use crate::status::{GraphrunStatus, Result, respond};
use crate::tensor::{GraphrunDType, read_dtype};

/// An ONNX model or a graph file, with the choices that have been made for it. It needs no device.
pub struct GraphrunGraph {
    pub inner: Graph,
    ports: OnceLock<Ports>,
}

/// A file of a model's external data, in memory.
#[repr(C)]
pub struct GraphrunFile {
    /// As the model names it.
    location: *const c_char,
    data: *const c_void,
    bytes: usize,
}

impl GraphrunGraph {
    fn ports(&self) -> Result<&Ports> {
        if let Some(ports) = self.ports.get() {
            return Ok(ports);
        }
        let ports = Ports::new(&self.inner.info())?;
        Ok(self.ports.get_or_init(|| ports))
    }
}

unsafe fn new_graph(graph: *mut *mut GraphrunGraph, read: impl FnOnce() -> Result<Graph>) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { new_handle(graph, "graph", || Ok(GraphrunGraph { inner: read()?, ports: OnceLock::new() })) }
}

unsafe fn change(graph: *mut GraphrunGraph, work: impl FnOnce(&mut Graph) -> Result<&mut Graph>) -> GraphrunStatus {
    respond(|| {
        // SAFETY: the header's rules hold.
        let graph = unsafe { unique(graph, "graph") }?;
        graph.ports.take();
        work(&mut graph.inner).map(drop)
    })
}

/// Reads a file that ends in .onnx, .gguf or .ron. Its weights are copied into memory, unless `maps_files` is set. That saves
/// the memory, but overwriting a mapped file can kill the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_load(
    path: *const c_char,
    maps_files: bool,
    graph: *mut *mut GraphrunGraph,
) -> GraphrunStatus {
    let access = if maps_files { FileAccess::Mapped } else { FileAccess::Copied };
    // SAFETY: the header's rules hold.
    unsafe { new_graph(graph, || Ok(Graph::load_with(text(path, "path")?, access)?)) }
}

/// Reads an ONNX model from memory, with any files of its external data. All are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_from_onnx(
    model: *const c_void,
    bytes: usize,
    files: *const GraphrunFile,
    file_count: usize,
    graph: *mut *mut GraphrunGraph,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe {
        new_graph(graph, || {
            let copy = |file: &GraphrunFile| {
                Ok((text(file.location, "location")?, array::<u8>(file.data.cast(), file.bytes, "data")?.to_vec()))
            };
            let files = array(files, file_count, "files")?.iter().map(copy).collect::<Result<Vec<_>>>()?;
            Ok(Graph::from_onnx_with(array::<u8>(model.cast(), bytes, "model")?.to_vec(), files)?)
        })
    }
}

/// Reads the text of a graph file. Any files of weights that it names are mapped, and start from the working directory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_parse(text: *const c_char, graph: *mut *mut GraphrunGraph) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { new_graph(graph, || Ok(Graph::parse(pointers::text(text, "text")?)?)) }
}

/// Gives a param or a named dimension a value, such as "8", or gives a dimension a range, such as "1..512".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_set(
    graph: *mut GraphrunGraph,
    name: *const c_char,
    value: *const c_char,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { change(graph, |graph| Ok(graph.set(text(name, "name")?, text(value, "value")?)?)) }
}

/// Chooses GRAPHRUN_F32, GRAPHRUN_F16 or GRAPHRUN_BF16 for its matmuls. A model's inputs and outputs keep their types.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_set_float(graph: *mut GraphrunGraph, dtype: GraphrunDType) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { change(graph, |graph| Ok(graph.set_float(read_dtype(dtype)?)?)) }
}

/// Keeps in f32 the nodes whose names match `pattern`, in which `*` stands for any text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_keep_in_f32(
    graph: *mut GraphrunGraph,
    pattern: *const c_char,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { change(graph, |graph| Ok(graph.keep_in_f32(text(pattern, "pattern")?))) }
}

/// Takes the weights `name` of a graph file from another file or folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_set_weights(
    graph: *mut GraphrunGraph,
    name: *const c_char,
    path: *const c_char,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { change(graph, |graph| Ok(graph.set_weights(text(name, "name")?, text(path, "path")?)?)) }
}

/// Makes any value one more output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_add_output(graph: *mut GraphrunGraph, name: *const c_char) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { change(graph, |graph| Ok(graph.add_output(text(name, "name")?))) }
}

/// Makes state of the inputs that match a pattern, such as "past_key_values.*", with the outputs that match another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_pair(
    graph: *mut GraphrunGraph,
    inputs: *const c_char,
    outputs: *const c_char,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe { change(graph, |graph| Ok(graph.pair(text(inputs, "inputs")?, text(outputs, "outputs")?)?)) }
}

unsafe fn put_ports(listed: &[GraphrunPort], ports: *mut *const GraphrunPort, count: *mut usize) -> Result<()> {
    // SAFETY: the header's rules hold.
    unsafe { put(ports, "ports", listed.as_ptr()).and(put(count, "count", listed.len())) }
}

/// Gives its inputs, which last until the graph is changed or freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_inputs(
    graph: *const GraphrunGraph,
    ports: *mut *const GraphrunPort,
    count: *mut usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe { put_ports(&shared(graph, "graph")?.ports()?.inputs, ports, count) })
}

/// The same for its outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_outputs(
    graph: *const GraphrunGraph,
    ports: *mut *const GraphrunPort,
    count: *mut usize,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    respond(|| unsafe { put_ports(&shared(graph, "graph")?.ports()?.outputs, ports, count) })
}

/// Makes the text of its plan for `device`, or with null for what every device can do. Each dimension needs a value or a range.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_plan(
    graph: *const GraphrunGraph,
    device: *const GraphrunDevice,
    text: *mut *mut c_char,
) -> GraphrunStatus {
    // SAFETY: the header's rules hold.
    unsafe {
        new_text(text, || {
            let target = device.as_ref().map_or_else(Target::portable, |device| device.inner.target());
            Ok(shared(graph, "graph")?.inner.plan(&target)?.to_string())
        })
    }
}

/// Its sessions keep what they need of it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphrun_graph_free(graph: *mut GraphrunGraph) {
    // SAFETY: the header's rules hold.
    unsafe { free(graph) }
}

//! Reading the files that `-i` names.

use std::path::Path;

use graphrun::{DType, Dimension, Graph, Tensor, TensorFile, TensorRef, Tensors};

use super::named::{NamedFile, has_extension};
use super::output::{listed, note};
use super::{Failure, Outcome, pictures};

pub fn read_inputs(graph: &Graph, argument: &Path, inputs: &mut Tensors) -> Result<(), Failure> {
    let named @ NamedFile { path, .. } = NamedFile::parse(argument, |_| !argument.exists());
    if pictures::is_picture(path) {
        return read_picture(graph, named, inputs);
    }
    let file = TensorFile::open(path)?;
    let (stored, declared): (Vec<&str>, Vec<&str>) = (file.names().collect(), graph.input_names().collect());
    // `numpy.savez` names an array itself unless it is told a name.
    let is_npz = has_extension(path, &["npz"]);
    // Pairs of the graph's name for a tensor and the file's.
    let by_name =
        Vec::from_iter(stored.iter().filter(|name| graph.input_dtype(name).is_some()).map(|&name| (name, name)));
    let pairs = match named.single(&file, &declared, "input", "-i")? {
        Some(pair) => vec![pair],
        None if is_npz && by_name.is_empty() && stored.len() == 1 && declared.len() == 1 => {
            vec![(declared[0], stored[0])]
        }
        None => by_name,
    };
    if pairs.is_empty() {
        let (path, stored) = (path.display(), &stored[..stored.len().min(8)]);
        return Err(Failure::usage(format!("{path} holds none of the inputs {declared:?}, but {stored:?}")));
    }
    let unused = stored.iter().find(|name| pairs.iter().all(|pair| pair.1 != **name));
    if let (None, Some(unused)) = (named.name, unused) {
        note!("note: ignoring {unused:?} and any other tensor of {} that is not an input", path.display());
    }
    for (name, stored) in pairs {
        let tensor = file.tensor(stored)?;
        if let Some((wanted, stored)) = graph.input_dtype(name).zip(file.stored_dtype(stored)) {
            note_conversion(name, &tensor, stored, wanted)?;
        }
        give(name, tensor, inputs)?;
    }
    Ok(())
}

/// Adds each input that is not given and has no default: floats spread from -1 to 1, and integers that are all 1.
pub fn make_up_inputs(graph: &Graph, inputs: &mut Tensors) -> Outcome {
    /// Its multiples fall evenly between whole numbers.
    const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
    const MAX_ELEMENTS: usize = 1 << 30;
    let info = graph.info_for(inputs);
    for input in info.inputs().iter().filter(|input| !input.has_default()) {
        let (name, dtype) = (input.name(), input.dtype());
        if inputs.get(name).is_some() {
            continue;
        }
        let largest = |dimension: &Dimension| Some(*graph.range(dimension.name()?)?.end());
        let shape = Vec::from_iter(input.shape().iter().map(|axis| axis.size().or_else(|| largest(axis)).unwrap_or(1)));
        let count = shape.iter().try_fold(1, |count: usize, &size| count.checked_mul(size));
        let Some(count @ ..=MAX_ELEMENTS) = count else {
            return Err(Failure::usage(format!("the input {name:?} is too large to make up: {shape:?}")));
        };
        let is_float = dtype.is_float() || dtype.is_quantised();
        let value =
            |index: usize| if is_float { (index as f64 * GOLDEN_RATIO).fract() as f32 * 2.0 - 1.0 } else { 1.0 };
        inputs.insert(name, Tensor::from_f32(&shape, &Vec::from_iter((0..count).map(value)))?.convert(dtype)?);
        let is_open = input.shape().iter().any(|dimension| dimension.size().is_none());
        let advice =
            if is_open { format!("; --set chooses the sizes of {}", listed(input.shape())) } else { String::new() };
        note!("note: the input {name:?} is made up, as {dtype} {shape:?}{advice}");
    }
    Ok(())
}

fn read_picture(graph: &Graph, NamedFile { name, path }: NamedFile, inputs: &mut Tensors) -> Outcome {
    let info = graph.info();
    let name = match (name, info.inputs()) {
        (Some(name), _) => name,
        (None, [only]) => only.name(),
        (None, _) => return Err(Failure::usage(format!("say which input {0} is, as in -i NAME={0}", path.display()))),
    };
    // Planning refuses a name that is no input, and suggests one.
    let declared = info.inputs().iter().find(|input| input.name() == name);
    give(name, pictures::read(path, declared)?, inputs)
}

fn give(name: &str, tensor: Tensor, inputs: &mut Tensors) -> Outcome {
    match inputs.insert(name, tensor) {
        Some(_) => Err(Failure::usage(format!("the input {name:?} is given twice"))),
        None => Ok(()),
    }
}

fn note_conversion(name: &str, tensor: &Tensor, stored: &str, wanted: DType) -> Result<(), Failure> {
    if wanted.is_float() != tensor.dtype().is_float() || wanted.to_string() == stored {
        return Ok(());
    }
    note!("note: the input {name:?} is {stored} in its file, and is read as {wanted}");
    if let Some(warning) = TensorRef::from(tensor).overflow_warning(wanted)? {
        note!("warning: in the input {name:?}, {warning}");
    }
    Ok(())
}

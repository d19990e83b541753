//! Files to merge, and the arithmetic that says what should come out.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use graphrun::{DType, Device, ErrorKind, Merge, MergeSummary, Tensor, TensorFile, Tensors};
use serde_json::{Value, json};
use tempfile::TempDir;

pub static DEVICE: LazyLock<Device> = LazyLock::new(crate::common::device);

/// Values in [-1, 1) that differ from call to call, but not from run to run of a test.
pub fn random(shape: &[usize]) -> Tensor {
    thread_local!(static STATE: Cell<u64> = const { Cell::new(1) });
    let next = |state: &Cell<u64>| {
        let value = state.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state.set(value);
        (value >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| STATE.with(next)).collect();
    Tensor::from_f32(shape, &values).unwrap()
}

pub fn scalar(value: f32) -> Tensor {
    Tensor::from_f32(&[], &[value]).unwrap()
}

/// A tensor whose value at each row and flattened column is `value(row, column)`.
pub fn matrix(shape: &[usize], value: impl Fn(usize, usize) -> f32) -> Tensor {
    let columns: usize = shape[1..].iter().product();
    let values: Vec<f32> = (0..shape[0] * columns).map(|index| value(index / columns, index % columns)).collect();
    Tensor::from_f32(shape, &values).unwrap()
}

/// Reads a tensor by row and flattened column.
pub fn at(tensor: &Tensor) -> impl Fn(usize, usize) -> f32 + use<> {
    let (values, columns) = (tensor.to_f32(), tensor.shape()[1..].iter().product::<usize>());
    move |row, column| values[row * columns + column]
}

pub fn columns(tensor: &Tensor) -> usize {
    tensor.shape()[1..].iter().product()
}

pub fn product(left: &Tensor, right: &Tensor) -> Tensor {
    let (a, b, rank) = (at(left), at(right), right.shape()[0]);
    matrix(&[left.shape()[0], columns(right)], |row, column| (0..rank).map(|r| a(row, r) * b(r, column)).sum())
}

pub fn transposed(tensor: &Tensor) -> Tensor {
    let value = at(tensor);
    matrix(&[columns(tensor), tensor.shape()[0]], |row, column| value(column, row))
}

/// The rows of `tensor` that `rows` lists, in that order.
pub fn rows(tensor: &Tensor, rows: impl IntoIterator<Item = usize>) -> Tensor {
    let (value, rows) = (at(tensor), Vec::from_iter(rows));
    matrix(&[&[rows.len()], &tensor.shape()[1..]].concat(), |row, column| value(rows[row], column))
}

/// The values of `parts`, one after another, in this shape.
pub fn joined(shape: &[usize], parts: &[&Tensor]) -> Tensor {
    Tensor::from_f32(shape, &parts.iter().flat_map(|part| part.to_f32()).collect::<Vec<_>>()).unwrap()
}

/// `base + scale * delta`
pub fn plus(base: &Tensor, scale: f32, delta: &Tensor) -> Tensor {
    let (w, d) = (at(base), at(delta));
    matrix(base.shape(), |row, column| w(row, column) + scale * d(row, column))
}

/// Compares to within the rounding of `got`'s own type.
#[track_caller]
pub fn assert_close(got: &Tensor, expected: &Tensor) {
    assert_eq!(got.shape(), expected.shape());
    let tolerance = match got.dtype() {
        DType::F32 => 1e-5,
        DType::F16 => 4e-4,
        DType::BF16 => 2.5e-3,
        DType::Q8_0 => 8e-3,
        DType::Q6_K => 0.025,
        _ => 0.12,
    };
    let pairs = got.to_f64().into_iter().zip(expected.to_f64());
    let (error, size) = pairs.fold((0.0, 0.0), |(error, size), (a, b)| (error + (a - b) * (a - b), size + b * b));
    assert!((error / size).sqrt() <= tolerance, "{got:?} is off by {}", (error / size).sqrt());
}

pub type Named<'a> = [(&'a str, &'a Tensor)];

pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The names directly inside, sorted.
    pub fn listing(&self, folder: &str) -> Vec<String> {
        let entries = self.path(folder).read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    pub fn save(&self, name: &str, tensors: &Named) -> PathBuf {
        let path = self.write(name, "");
        tensors.iter().map(|&(name, tensor)| (name, tensor.clone())).collect::<Tensors>().save(&path).unwrap();
        path
    }

    /// A model folder with this config.
    pub fn model(&self, config: Value, tensors: &Named) -> PathBuf {
        self.write("model/config.json", config.to_string());
        self.save("model/model.safetensors", tensors);
        self.path("model")
    }

    /// A PEFT folder, of a LoRA with rank 2 and alpha 4 unless `options` say otherwise.
    pub fn peft(&self, name: &str, options: Value, tensors: &Named) -> PathBuf {
        let mut config = json!({ "peft_type": "LORA", "r": 2, "lora_alpha": 4 });
        config.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        self.write(&format!("{name}/adapter_config.json"), config.to_string());
        let keys: Vec<_> = tensors.iter().map(|(key, _)| format!("base_model.model.{key}")).collect();
        let prefixed: Vec<_> = keys.iter().zip(tensors).map(|(key, &(_, tensor))| (key.as_str(), tensor)).collect();
        self.save(&format!("{name}/adapter_model.safetensors"), &prefixed);
        self.path(name)
    }

    /// A merge into `out`, or `out` with the base's extension.
    pub fn request(&self, base: &Path, adapters: &[(&Path, f64)]) -> Merge {
        let mut merge = Merge::new(base, self.output(base));
        adapters.iter().for_each(|&(path, scale)| _ = merge.adapter(path, scale));
        merge
    }

    pub fn output(&self, base: &Path) -> PathBuf {
        self.path("out").with_extension(base.extension().unwrap_or_default())
    }

    pub fn run(&self, base: &Path, merge: &Merge) -> (Tensors, MergeSummary) {
        let summary = merge.plan().unwrap().run(&DEVICE).unwrap();
        // Copied out of the mapping, so that the file can be replaced.
        let tensors = TensorFile::open(self.output(base)).unwrap().tensors().unwrap();
        let owned = |tensor: &Tensor| Tensor::new(tensor.dtype(), tensor.shape(), tensor.bytes().to_vec()).unwrap();
        (tensors.iter().map(|(name, tensor)| (name, owned(tensor))).collect(), summary)
    }

    pub fn merge(&self, base: &Path, adapters: &[(&Path, f64)]) -> Tensors {
        self.run(base, &self.request(base, adapters)).0
    }
}

/// Merges one adapter file into one safetensors file.
pub fn merge_files(base: &Named, adapter: &Named, scale: f64) -> Tensors {
    let work = Workspace::new();
    work.merge(&work.save("base.safetensors", base), &[(&work.save("adapter.safetensors", adapter), scale)])
}

/// Merges one PEFT folder into one safetensors file.
pub fn merge_peft(base: &Named, options: Value, adapter: &Named, scale: f64) -> Tensors {
    let work = Workspace::new();
    work.merge(&work.save("base.safetensors", base), &[(&work.peft("adapter", options, adapter), scale)])
}

#[track_caller]
pub fn assert_refused(merge: &Merge, words: &[&str]) {
    let error = merge.plan().expect_err(&format!("a merge should have been refused with {words:?}"));
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{words:?} are not all in: {error}");
}

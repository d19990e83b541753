//! `graphrun import`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::named::has_extension;
use super::options::GraphArgs;
use super::{Failure, Outcome};

#[derive(Args)]
#[command(mut_arg("file", |file| file.value_name("MODEL").help("An .onnx model, or a .gguf language model")))]
pub struct ImportArgs {
    #[command(flatten)]
    graph: GraphArgs,
    /// The graph file to write. Its weights stay in the model
    #[arg(short, long, value_name = "FILE.ron")]
    output: PathBuf,
}

pub fn import(args: ImportArgs) -> Outcome {
    if !has_extension(&args.output, &["ron"]) {
        return Err(Failure::usage(format!("{} must end in .ron", args.output.display())));
    }
    let (graph, inputs) = args.graph.load()?;
    let model = args.graph.file();
    // A link to the model is kept as it is, since external data may lie beside the link.
    let (from, to) = (real_folder(&args.output)?, real_folder(model)?.join(model.file_name().unwrap_or_default()));
    let path = pathdiff::diff_paths(&to, from).unwrap_or(to);
    let path = path.to_str().ok_or_else(|| Failure::usage(format!("a graph file cannot name {}", path.display())))?;
    Ok(graphrun::write_file(&args.output, graph.to_ron(&inputs, path)?)?)
}

fn real_folder(file: &Path) -> Result<PathBuf, Failure> {
    let folder = file.with_file_name(".").canonicalize();
    folder.map_err(|cause| Failure::usage(format!("cannot find the folder of {}: {cause}", file.display())))
}

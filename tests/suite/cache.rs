//! Whatever is wrong with the cache of kernels, it is only a miss.

use std::fs;
use std::path::{Path, PathBuf};

use graphrun::{DeviceOptions, Session, Tensors};

use crate::common::fresh_device;
use crate::support::graph;

/// Runs one kernel on a new device, and returns how many shaders that compiled.
fn compilations(folder: &Path) -> u64 {
    let device = fresh_device(DeviceOptions::new().cache_dir(folder));
    let mut session = Session::new(&device, &graph(&["x: F32 [2] = Fill(1)"], r#""y": Neg(x: "x")"#, &["y"])).unwrap();
    assert_eq!(session.run(&Tensors::new()).unwrap()["y"].to_f32(), [-1.0; 2]);
    device.statistics().compilations
}

fn files(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_damaged_entry_is_compiled_again_and_mended() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!([(); 2].map(|()| compilations(folder.path())), [1, 0]);
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(20), |bytes| *bytes.last_mut().unwrap() ^= 1];
    for damage in damages {
        for file in files(folder.path()) {
            let mut bytes = fs::read(&file).unwrap();
            damage(&mut bytes);
            fs::write(file, bytes).unwrap();
        }
        assert_eq!([(); 2].map(|()| compilations(folder.path())), [1, 0]);
    }
}

#[test]
fn a_sound_entry_for_something_else_is_not_used() {
    let folder = tempfile::tempdir().unwrap();
    compilations(folder.path());
    let [spirv, binary] = <[PathBuf; 2]>::try_from(files(folder.path())).unwrap();
    let (first, second) = (fs::read(&spirv).unwrap(), fs::read(&binary).unwrap());
    fs::write(spirv, second).and(fs::write(binary, first)).unwrap();
    assert_eq!(compilations(folder.path()), 1);
}

/// Permissions do not stop root, so these are obstacles that stop anyone.
#[test]
fn a_cache_that_cannot_be_written_is_done_without() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(compilations(&file.path().join("cache")), 1);

    let folder = tempfile::tempdir().unwrap();
    compilations(folder.path());
    files(folder.path()).iter().for_each(|file| fs::remove_file(file).and(fs::create_dir(file)).unwrap());
    assert_eq!(compilations(folder.path()), 1);
    assert_eq!(files(folder.path()).len(), 2);
}

#[cfg(feature = "cli")]
#[test]
fn processes_share_a_cache() {
    let folder = tempfile::tempdir().unwrap();
    let start = |_| {
        let mut command = crate::cli::command(&["graphs/lora_merge.ron", "--set", "rows=64", "--check"]);
        command.env("GRAPHRUN_CACHE_DIR", folder.path()).spawn().unwrap()
    };
    for child in [(); 3].map(start) {
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    assert_eq!(files(folder.path()).len(), 2);
}

#[cfg(feature = "cli")]
#[test]
fn the_entries_used_longest_ago_go_once_it_is_full() {
    let folder = tempfile::tempdir().unwrap();
    let [old, newer, foreign] = [&"0".repeat(32), &"1".repeat(32), "notes.txt"].map(|name| folder.path().join(name));
    for (path, days) in [(&old, 3), (&newer, 2), (&foreign, 9)] {
        let file = fs::File::create(path).unwrap();
        let then = std::time::SystemTime::now() - std::time::Duration::from_secs(days * 86_400);
        file.set_len(500 << 10).and(file.set_modified(then)).unwrap();
    }
    let mut command = crate::cli::command(&["graphs/lora_merge.ron", "--set", "rows=64"]);
    command.env("GRAPHRUN_CACHE_DIR", folder.path()).env("GRAPHRUN_CACHE_MIB", "1");
    assert!(command.output().unwrap().status.success());
    assert_eq!([&old, &newer, &foreign].map(|path| path.exists()), [false, true, true]);
}

use std::{path::PathBuf, process::Command};

use splashdown_checkpoint::DType;
use splashdown_formats::npy_header;

pub fn fixture(path: &str) -> String {
    format!("{}/../../fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Someone with an empty home to work in, and none of the settings of whoever runs the tests.
pub struct User {
    home: tempfile::TempDir,
    variables: Vec<(&'static str, String)>,
}

pub struct Said {
    pub out: String,
    pub err: String,
}

impl User {
    pub fn new() -> User {
        User { home: tempfile::tempdir().unwrap(), variables: Vec::new() }
    }

    pub fn with(mut self, variable: &'static str, value: &str) -> User {
        self.variables.push((variable, value.to_owned()));
        self
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_splashdown"));
        command.args(words).current_dir(&self.home).env_clear().env("HOME", self.home.path());
        // This chooses the Vulkan driver that is under test.
        command.envs(std::env::vars_os().filter(|(name, _)| name == "VK_ICD_FILENAMES"));
        command.envs(self.variables.iter().cloned());
        command
    }

    #[track_caller]
    pub fn run(&self, status: i32, words: &[&str]) -> Said {
        let done = self.command(words).output().unwrap();
        let [out, err] = [done.stdout, done.stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(done.status.code(), Some(status), "{words:?}\n{out}{err}");
        Said { out, err }
    }
}

impl Said {
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap()
    }

    /// Checks that either stream holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Said {
        let Said { out, err } = self;
        assert!(out.contains(text) || err.contains(text), "no {text:?} in:\n{out}{err}");
        self
    }
}

/// A `.npy` file of one axis.
pub fn npy(values: impl ExactSizeIterator<Item = f32>) -> Vec<u8> {
    let header = npy_header(DType::F32, &[values.len()]);
    header.unwrap().into_iter().chain(values.flat_map(f32::to_le_bytes)).collect()
}

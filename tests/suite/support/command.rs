//! Runs the devbound command.

use std::process::Command;

use serde_json::Value;
use testkit::{child, stage};

pub const MLP: &str = "models/et16-mlp/model.pte";

/// Moves this case's process into a scratch folder, where `models` leads to the fixtures.
pub fn enter_scratch() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::env::set_current_dir(&folder).unwrap();
    std::os::unix::fs::symlink(stage::root().join("models"), "models").unwrap();
    folder
}

pub fn devbound(arguments: &str) -> Command {
    let mut command = Command::new(stage::bin("devbound"));
    command.args(arguments.split_whitespace());
    command
}

pub fn printed(arguments: &str) -> String {
    let finished = child::succeed(&mut devbound(arguments));
    assert_eq!(finished.stderr, "");
    finished.stdout
}

pub fn report(arguments: &str) -> Value {
    serde_json::from_str(&printed(&format!("{arguments} --json"))).unwrap()
}

#[track_caller]
pub fn refused(arguments: &str, reason: &str) {
    let finished = child::run(&mut devbound(arguments), child::DEFAULT_LIMIT);
    let code = finished.status.and_then(|status| status.code());
    assert!(
        matches!(code, Some(1 | 2)) && finished.stdout.is_empty() && finished.stderr.contains(reason),
        "{finished}"
    );
}

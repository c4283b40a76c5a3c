//! `devbound bench --profile`.

use std::collections::BTreeMap;

use anyhow::Result;
use devbound::Profile;
use serde_json::{Value, json};

const CALLS: usize = 9;

/// For each step, the median of several calls.
pub fn measure(call: impl Fn() -> devbound::Result<Profile>) -> Result<Profile> {
    let mut calls = (0..CALLS).map(|_| call()).collect::<devbound::Result<Vec<_>>>()?;
    for step in 0..calls[0].steps.len() {
        let mut times = Vec::from_iter(calls.iter().map(|call| call.steps[step].time));
        times.sort();
        calls[0].steps[step].time = times[CALLS / 2];
    }
    Ok(calls.swap_remove(0))
}

fn microseconds(time: std::time::Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// The steps in order, then their sums by name, then what the passes changed.
pub fn lines(profile: &Profile) -> Vec<String> {
    let (mut lines, mut sums) =
        (vec!["\n step  microseconds, each step alone".to_owned()], BTreeMap::<&str, (f64, usize)>::new());
    for step in &profile.steps {
        lines.push(format!("{:>5} {:>8.1}  {}", step.index, microseconds(step.time), step.name));
        let (sum, count) = sums.entry(&step.name).or_default();
        (*sum, *count) = (*sum + microseconds(step.time), *count + 1);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by(|(_, one), (_, other)| other.0.total_cmp(&one.0));
    lines.push(format!("\ntimes  microseconds, of {:.1} in all", sums.iter().map(|(_, (sum, _))| sum).sum::<f64>()));
    lines.extend(sums.iter().map(|(name, (sum, count))| format!("{count:>5} {sum:>8.1}  {name}")));
    lines.push(if profile.passes.is_empty() { "\nno pass changed the plan".into() } else { String::new() });
    lines.extend_from_slice(&profile.passes);
    lines
}

pub fn to_json(profile: &Profile) -> Value {
    let steps = profile
        .steps
        .iter()
        .map(|it| json!({ "step": it.index, "name": it.name, "microseconds": microseconds(it.time) }));
    json!({ "steps": Vec::from_iter(steps), "passes": profile.passes })
}

/// In Chrome's trace format, which Perfetto opens.
pub fn trace(profile: &Profile) -> Value {
    let events = profile.steps.iter().scan(0.0, |now, step| {
        let (start, duration) = (*now, microseconds(step.time));
        *now += duration;
        Some(json!({ "name": step.name, "ph": "X", "ts": start, "dur": duration, "pid": 1, "tid": 1, "args": { "step": step.index } }))
    });
    json!({ "traceEvents": Vec::from_iter(events), "displayTimeUnit": "ns" })
}

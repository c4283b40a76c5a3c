//! `devbound devices`.

use anyhow::Result;
use devbound::DeviceInfo;
use indicatif::HumanBytes;
use serde_json::json;

use crate::Report;

pub fn list() -> Result<Report> {
    let (mut lines, mut objects) = (Vec::new(), Vec::new());
    for ordinal in 0..devbound::device_count()? {
        let DeviceInfo { name, uuid, architecture, memory_bytes, multiprocessors, .. } =
            devbound::device_info(ordinal)?;
        lines.push(format!("GPU {ordinal}: {name}, sm_{architecture}, {}, {uuid}", HumanBytes(memory_bytes as u64)));
        objects.push(json!({
            "device": ordinal,
            "name": name,
            "uuid": uuid,
            "architecture": format!("sm_{architecture}"),
            "memory_bytes": memory_bytes,
            "multiprocessors": multiprocessors,
        }));
    }
    if lines.is_empty() {
        lines.push("The driver shows no GPU.".into());
    }
    Ok(Report { lines, json: json!({ "devices": objects }) })
}

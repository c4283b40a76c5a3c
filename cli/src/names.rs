//! How a model's own names are shown.

/// As in `input 1 (attention_mask)`, or `input 1` if the file has no name for it.
pub fn label(role: &str, index: usize, paths: &[String]) -> String {
    match is_named(role, index, paths) {
        true => format!("{role} {index} ({})", paths[index].escape_debug()),
        false => format!("{role} {index}"),
    }
}

/// Whether its path says more than its index does.
pub fn is_named(role: &str, index: usize, paths: &[String]) -> bool {
    paths.get(index).is_some_and(|path| *path != format!("{role}{index}"))
}

pub fn list_paths(paths: &[String]) -> String {
    Vec::from_iter(paths.iter().map(|path| path.escape_debug().to_string())).join(", ")
}

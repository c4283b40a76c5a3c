//! Adds the paths of tensors to a message. Inside, the library knows them only by index.

use itertools::Itertools;

use super::ErrorKind;
use crate::aoti::Interface;
use crate::error::Error;
use crate::format::nesting::numbered;

/// Turns `input 1` into `input 1 (attention_mask)`, in the refusal of a caller's tensor.
pub(super) fn with_paths(error: Error, interface: &Interface) -> Error {
    use ErrorKind::*;
    // Other messages may quote the model or an operator, whose words stay as they are.
    if !matches!(error.kind(), TensorMismatch | InvalidArgument | InvalidPointer | WrongDevice) {
        return error;
    }
    let status = error.status();
    error.restated(status, |reason| add_paths(reason, interface))
}

fn add_paths(message: &str, interface: &Interface) -> String {
    let words = std::iter::once("").chain(message.split(' '));
    let mut named = words.tuple_windows().map(|(role, word)| {
        let (number, rest) = word.split_at(word.bytes().take_while(u8::is_ascii_digit).count());
        match path_of(interface, role, number) {
            Some(path) => format!("{number} ({}){rest}", path.escape_debug()),
            None => word.to_owned(),
        }
    });
    named.join(" ")
}

/// `None` where the path says no more than the index does.
fn path_of<'i>(interface: &'i Interface, role: &str, number: &str) -> Option<&'i str> {
    let paths = match role {
        "input" => &interface.input_paths,
        "output" => &interface.output_paths,
        _ => return None,
    };
    let index: usize = number.parse().ok()?;
    let path = paths.get(index)?;
    (*path != numbered(role, index)).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::error;

    #[test]
    fn a_path_follows_each_index_that_has_one() {
        let input_paths = vec!["input0".into(), "mask".into()];
        let interface = Interface { input_paths, output_paths: vec!["logits".into()], ..Default::default() };
        let refusal = error!(DEVBOUND_ERROR_TENSOR_MISMATCH, "input 0, input 1's size, input 12 and output 0");
        let named = "input 0, input 1 (mask)'s size, input 12 and output 0 (logits)";
        assert_eq!(with_paths(refusal, &interface).to_string(), named);
        assert_eq!(with_paths(error!(DEVBOUND_ERROR_INTERNAL, "input 1"), &interface).to_string(), "input 1");
    }
}

//! Compares the imports with PyTorch's headers.

use std::collections::HashMap;
use std::path::Path;

use super::FAMILIES;

/// Each function that a header declares, with its parameters' types.
fn declarations(header: &str) -> HashMap<String, String> {
    let folder = std::env::var_os("DEVBOUND_TEST_TORCH").expect("DEVBOUND_TEST_TORCH is PyTorch's folder");
    let path = Path::new(&folder).join("include/torch/csrc/inductor/aoti_torch").join(header);
    let source = std::fs::read_to_string(path).unwrap();
    let code = source.lines().flat_map(|line| line.split("//").take(1)).collect::<Vec<_>>().join(" ");
    let type_of = |parameter: &str| {
        let without_name = parameter.trim().trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_');
        without_name.split_whitespace().filter(|&word| word != "const").collect::<String>()
    };
    let declaration = |text: &str| {
        let (start, parameters) = text.split_once(')')?.0.split_once('(')?;
        let types: Vec<_> = parameters.split(',').map(type_of).collect();
        Some((start.split_whitespace().last()?.to_owned(), types.join(", ")))
    };
    code.split("AOTI_TORCH_EXPORT").filter_map(declaration).collect()
}

#[test]
#[ignore = "needs PyTorch's wheel: make test-pytorch215"]
fn every_operator_has_the_signature_in_pytorchs_header() {
    let (mut declared, imports) = (declarations("generated/c_shim_cuda.h"), FAMILIES.iter().copied().flatten());
    for name in declared.keys().filter(|name| crate::aoti::imports::resolve(name).is_some()) {
        assert!(
            super::all().any(|(known, _)| known == name),
            "{name} is supplied by a function whose signature is not known"
        );
    }
    declared.extend(["generated/c_shim_cpu.h", "c/shim.h", "c/shim_deprecated.h"].into_iter().flat_map(declarations));
    for (&name, import) in imports.flat_map(|import| import.names.iter().map(move |name| (name, import))) {
        // PyTorch 2.16 brought it, with the signature of the function that it is another name for.
        let name = if name == "aoti_torch_cuda_bmm_dtype_out" { import.names[0] } else { name };
        assert_eq!(Some(&import.c_types.join(", ")), declared.get(name), "{name}");
    }
}

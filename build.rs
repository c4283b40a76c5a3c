//! Generates the table of functions and the C header into `OUT_DIR`, and gives the shared library its soname.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use quote::{ToTokens, format_ident, quote};
use syn::parse_quote;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// A source file in which each `#[c_function]` has the signature that C sees, since cbindgen expands no macro.
fn as_exported(source: &str) -> Result<syn::File> {
    let mut file = syn::parse_file(&fs::read_to_string(source)?)?;
    for item in &mut file.items {
        if let syn::Item::Fn(function) = item
            && let Some(mark) = function.attrs.iter_mut().find(|it| it.path().is_ident("c_function"))
        {
            *mark = parse_quote!(#[unsafe(no_mangle)]);
            function.sig.abi = Some(parse_quote!(extern "C"));
            function.sig.output = parse_quote!(-> devbound_status);
        }
    }
    Ok(file)
}

/// The struct `devbound_api` and its one value, from the signatures among `items` and the order in `list`.
fn function_table(items: &[syn::Item], list: &str) -> Result<String> {
    let mut signatures = BTreeMap::new();
    for item in items {
        if let syn::Item::Fn(function) = item
            && function.sig.abi.is_some()
            && let Some(name) = function.sig.ident.to_string().strip_prefix("devbound_")
        {
            signatures.insert(name.to_owned(), &function.sig);
        }
    }
    let mut members = Vec::new();
    let mut values = Vec::new();
    for (place, name) in list.lines().filter(|line| !line.starts_with('#')).enumerate() {
        if name == "-" {
            let member = format_ident!("reserved_{place}");
            members.push(quote!(pub #member: usize));
            values.push(quote!(#member: 0));
            continue;
        }
        let member = format_ident!("{name}");
        let syn::Signature { ident, inputs, output, .. } =
            signatures.remove(name).ok_or(format!("no devbound_{name}"))?;
        members.push(quote!(pub #member: unsafe extern "C" fn(#inputs) #output));
        values.push(quote!(#member: #ident));
    }
    if let Some(name) = signatures.keys().find(|name| *name != "get_api") {
        return Err(format!("devbound_{name} is not in src/ffi/table.txt").into());
    }
    let table = quote! {
        #[doc = " Each member is the function of the same name after `devbound_`. Later versions only add members at the end."]
        #[repr(C)]
        pub struct devbound_api {
            #[doc = " The size of the library's table, which may be newer than this header's."]
            pub size: usize,
            #(#members),*
        }

        static API: devbound_api = devbound_api { size: size_of::<devbound_api>(), #(#values),* };
    };
    Ok(table.into_token_stream().to_string())
}

fn main() -> Result<()> {
    const SOURCES: [&str; 15] = [
        "status",
        "ffi/diagnostics",
        "ffi/device",
        "ffi/tensor",
        "ffi/load",
        "ffi/program",
        "ffi/program_info",
        "ffi/model",
        "ffi/state",
        "ffi/weights",
        "ffi/memory",
        "ffi/stream",
        "ffi/kernel",
        "ffi/operator",
        "ffi/api",
    ];
    const TABLE: &str = "src/ffi/table.txt";
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let sources = SOURCES.map(|name| format!("src/{name}.rs"));
    for input in sources.iter().map(String::as_str).chain([TABLE, "cbindgen.toml"]) {
        println!("cargo::rerun-if-changed={input}");
    }
    let mut items = Vec::new();
    for source in &sources {
        items.extend(as_exported(source)?.items);
    }
    let table = function_table(&items, &fs::read_to_string(TABLE)?)?;
    fs::write(out.join("table.rs"), &table)?;
    fs::write(out.join("exported.rs"), quote!(#(#items)*).to_string() + &table)?;
    let header = cbindgen::Builder::new().with_config(cbindgen::Config::from_file("cbindgen.toml")?);
    header.with_src(out.join("exported.rs")).generate()?.write_to_file(out.join("devbound.h"));

    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libdevbound.so.0");
    // The driver and the models keep pointers to our functions, so `dlclose` must leave the code in place.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Models need it. Opened any later, it would bind to the static copy of a plug-in, or hide from a sanitizer.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--push-state,--no-as-needed,-l:libstdc++.so.6,--pop-state");
    Ok(())
}

//! Generates the C header into `OUT_DIR`, and gives the shared library its soname.

use std::env;
use std::error::Error;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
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
    println!("cargo::rerun-if-changed=cbindgen.toml");
    let mut header = cbindgen::Builder::new().with_config(cbindgen::Config::from_file("cbindgen.toml")?);
    for source in SOURCES.map(|name| format!("src/{name}.rs")) {
        println!("cargo::rerun-if-changed={source}");
        header = header.with_src(source);
    }
    header.generate()?.write_to_file(Path::new(&env::var("OUT_DIR")?).join("devbound.h"));

    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libdevbound.so.0");
    // The driver and the models keep pointers to our functions, so `dlclose` must leave the code in place.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Models need it. Opened any later, it would bind to the static copy of a plug-in, or hide from a sanitizer.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--push-state,--no-as-needed,-l:libstdc++.so.6,--pop-state");
    Ok(())
}

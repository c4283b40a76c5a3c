//! Files that would take without end to read, or more memory than there is, are refused at once.

use std::fs::write;
use std::io::Write;
use std::os::unix::process::CommandExt;

use crate::support::command::{MLP, devbound, enter_scratch};
use crate::support::*;

/// With 1 GB of address space. A real driver needs more than that.
#[track_caller]
fn refused_in_little_memory(arguments: &str, reason: &str) {
    let mut command = devbound(arguments);
    let limit = libc::rlimit { rlim_cur: 1_024_000_000, rlim_max: libc::RLIM_INFINITY };
    if sim::is_simulated() {
        let set_limit = move || {
            unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) };
            Ok(())
        };
        unsafe { command.pre_exec(set_limit) };
    }
    let finished = child::run(&mut command, std::time::Duration::from_secs(30));
    let code = finished.status.and_then(|status| status.code());
    assert!(code == Some(1) && finished.stderr.contains(reason) && finished.stderr.len() < 2000, "{finished:.2000}");
}

fn npy(header: &str) -> Vec<u8> {
    [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes()].concat()
}

fn npy_of_shape(shape: &str) -> Vec<u8> {
    npy(&format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}\n"))
}

/// An archive whose one member says that it has `claimed` bytes.
fn npz_claiming(member: &[u8], claimed: u32) -> Vec<u8> {
    let mut archive = zipped(&vec![("arr_0.npy".into(), member.into())], Default::default());
    let directory = memchr::memmem::rfind(&archive, b"PK\x01\x02").unwrap();
    archive[directory + 24..][..4].copy_from_slice(&claimed.to_le_bytes());
    archive
}

cases!(
    #[needs(Sm90)]
    fn an_npy_header_that_is_deep_long_or_vast_is_refused() {
        let _scratch = enter_scratch();
        let nested = |open: &str, close: &str| format!("{}{}", open.repeat(30), close.repeat(30));
        for (file, reason) in [
            (
                npy(&format!("{{'descr': {}, 'fortran_order': False, 'shape': (1, 8), }}", nested("[", "]"))),
                "no model takes",
            ),
            (npy_of_shape(&nested("(", ")")), "its header is not one that numpy.save writes"),
            (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(), "its header has 4294967295 bytes, over the limit of 10000"),
            (npy_of_shape("4294967296, 4294967296, 4"), "cut short or corrupt"),
            (npy_of_shape(&"1, ".repeat(65)), "65 dimensions, over the limit of 64"),
        ] {
            write("x.npy", &file).unwrap();
            refused_in_little_memory(&format!("run {MLP} -d 0 -i x.npy"), reason);
            write("x.npz", zipped(&vec![("arr_0.npy".into(), file)], Default::default())).unwrap();
            refused_in_little_memory(&format!("run {MLP} -d 0 -i x.npz"), reason);
        }
    }

    #[needs(Sm90)]
    fn an_npz_is_unpacked_no_further_than_the_model_and_its_headers_allow() {
        let _scratch = enter_scratch();
        let (run, large) = (format!("run {MLP} -d 0 -i x.npz"), npy_of_shape("100000000, 8"));
        write("x.npz", npz_claiming(&large, large.len() as u32 + 3_200_000_000)).unwrap();
        refused_in_little_memory(&run, "it is float32 [100000000, 8], which is larger than the model takes");
        write("x.npz", npz_claiming(&npy_of_shape("1, 8"), 4_000_000_000)).unwrap();
        refused_in_little_memory(&run, "bytes of data are not those of float32 [1, 8]");
    }

    #[needs(Sm90)]
    fn a_safetensors_header_or_an_index_beyond_the_limits_fails_an_update_and_a_restore() {
        let _scratch = enter_scratch();
        let with_shape = |sizes: usize| {
            format!(r#"{{"a":{{"dtype":"U8","data_offsets":[0,0],"shape":[{}0]}}}}"#, "1,".repeat(sizes))
        };
        let long_name = format!(r#"{{"{}":{{"dtype":"U8","data_offsets":[0,0],"shape":[0]}}}}"#, "a".repeat(5000));
        for (header, reason) in [
            (with_shape(17_000_000), "bytes in its header, over the limit of 16777216"),
            (with_shape(8_000_000), "values in its header, over the limit of 2097152"),
            (with_shape(1000), "1001 dimensions, over the limit of 64"),
            (long_name, "5000 bytes in a name, over the limit of 4096"),
            (format!(r#"{{"a":{}}}"#, "[".repeat(100_000)), "recursion limit"),
        ] {
            let mut file = std::fs::File::create("big").unwrap();
            file.write_all(&header.len().to_le_bytes()).and(file.write_all(header.as_bytes())).unwrap();
            for option in ["--update-weights", "--load-state"] {
                refused_in_little_memory(&format!("run models/et16-stateful/model.pte -d 0 {option} big"), reason);
            }
        }
        write("index.json", with_shape(17_000_000)).unwrap();
        refused_in_little_memory(&format!("run {MLP} -d 0 --update-weights index.json"), "bytes in the index, over");
    }

    fn a_packages_json_beyond_the_limits_is_refused() {
        let (_scratch, list) = (enter_scratch(), format!("[{}0]", r#"{"a":0},"#.repeat(2_000_000)));
        let library = staged_library("operators");
        for name in ["model.wrapper.json", "weights_config.json", "model.wrapper_metadata.json"] {
            let text = if name.contains("metadata") { format!(r#"{{"a":{list}}}"#) } else { list.clone() };
            write_package("big.pt2".as_ref(), &[("model.so", &library), (name, text.as_bytes())]);
            refused_in_little_memory("inspect big.pt2", "over the limit of 2097152");
        }
    }
);

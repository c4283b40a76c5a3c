use std::io::Cursor;

use super::*;
use crate::format::archive;

const COPY: &str = "in_ptr0: *fp32, out_ptr0: *fp32, xnumel: i32";

/// How many of the kernels are understood whole, and how many there are.
fn count(wrappers: impl Iterator<Item = String>) -> (usize, usize) {
    let one = |wrapper: String| {
        let sources = Sources::in_wrapper(&wrapper);
        Vec::from_iter(sources.names().map(|name| sources.kernel(name).is_ok_and(|kernel| kernel.gap.is_none())))
    };
    let all = Vec::from_iter(wrappers.flat_map(one));
    (all.iter().filter(|&&is_whole| is_whole).count(), all.len())
}

#[test]
fn all_but_the_scans_of_thirty_real_models_are_read() {
    let files = std::fs::read_dir(testkit::stage::root().join("wrappers")).unwrap();
    assert_eq!(count(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())), (523, 530));
}

#[test]
fn every_kernel_from_pytorch_2_16_is_read() {
    let wrapper = |name| {
        let package =
            std::fs::read(testkit::stage::model(&format!("pt2default-torch216-{name}")).join("model.pt2")).unwrap();
        let members = archive::members(&package, Cursor::new(&package)).unwrap();
        String::from_utf8(members.iter().find(|it| it.path.ends_with(".wrapper.cpp")).unwrap().stored.into()).unwrap()
    };
    assert_eq!(count(["attention", "convnet", "derived", "scrambled", "tma"].into_iter().map(wrapper)), (16, 16));
}

#[test]
fn a_lookup_prints_with_its_check_and_without_its_blocks() {
    let body = r#"x1 = xindex // ks0
tmp0 = tl.load(in_ptr0 + (x1), xmask, eviction_policy='evict_last')
tl.device_assert((tmp0 < 9) | ~(xmask), "index out of bounds: tmp0 < 9")
tmp1 = tl.load(in_ptr1 + (tmp0), xmask).to(tl.float32)
tmp2 = libdevice.tanh(tmp1 * 0.5)
tl.store(out_ptr0 + (xindex), tmp2, xmask)"#;
    let expected = r#"kernel k(in_ptr0: *int64, in_ptr1: *float16, out_ptr0: *float16, ks0: int32, xnumel: int32)
  for x < xnumel
    v3: int32 = divide(x, ks0)
    v4: int64 = in_ptr0[v3]
    v6: bool = less(v4, 9)
    assert v6, "index out of bounds: index < 9"
    v8: float16 = in_ptr1[v4] if v6
    v9: float32 = convert(v8)
    v11: float32 = multiply(v9, 0.5)
    v12: float32 = tanh(v11)
    v13: float16 = convert(v12)
    out_ptr0[x] = v13
"#;
    let parameters = "in_ptr0: *i64, in_ptr1: *fp16, out_ptr0: *fp16, ks0: i32, xnumel: i32";
    assert_eq!(read(parameters, body).unwrap().to_string(), expected);
}

#[test]
fn a_loop_with_an_accumulator_reads_as_one_block_does() {
    let parameters = "in_ptr0: *fp32, out_ptr0: *fp32, xnumel: i32, r0_numel: i32";
    let load =
        "r0_mask = r0_index < r0_numel\ntmp0 = tl.load(in_ptr0 + (r0_index + 9*xindex), r0_mask & xmask, other=0.0)";
    let store = "tmp3 = tl.sum(_tmp1, 1)[:, None]\ntl.store(out_ptr0 + (xindex), tmp3, xmask)";
    let in_a_block =
        format!("r0_index = tl.arange(0, R0_BLOCK)\n{load}\n_tmp1 = tl.where(r0_mask & xmask, tmp0, 0)\n{store}");
    let in_a_loop = format!(
        "_tmp1 = tl.full([XBLOCK, R0_BLOCK], 0, tl.float32)\nfor r0_offset in tl.range(0, r0_numel, R0_BLOCK):\n    \
         r0_index = r0_offset + tl.arange(0, R0_BLOCK)\n    {}\n    tmp2 = _tmp1 + tmp0\n    \
         _tmp1 = tl.where(r0_mask & xmask, tmp2, _tmp1)\n{store}",
        load.replace('\n', "\n    ")
    );
    let [one, other] = [in_a_block, in_a_loop].map(|body| read(parameters, &body).unwrap().to_string());
    assert!(one == other && one.contains("= reduce_add("), "{one}{other}");
}

#[test]
fn what_is_not_understood_stays_opaque_and_says_why() {
    let deep = format!("tmp0 = {}1{}", "(".repeat(50_000), ")".repeat(50_000));
    let long = (0..20_000).map(|number| format!("tmp0 = xindex + {number}")).join("\n");
    for (body, phrase) in [
        ("tmp0 = tl.dot(xindex, xindex)", "calls dot"),
        ("tmp0 = tl.load(in_ptr0 + (xindex), None)", "without the mask of its axis"),
        ("tmp0 = tl.load(in_ptr0 + (xindex), xmask, boundary_check=[0])", "calls load"),
        ("if xoffset < 4:\n    tmp0 = 1", "has branches"),
        ("tmp0 = tmp9", "unknown name tmp9"),
        ("tmp0 = 1 < xindex < 3", "unknown form"),
        (&deep, "nested too deeply"),
        (&long, "operations"),
    ] {
        let why = read(COPY, body).err().unwrap();
        assert!(why.contains(phrase), "{why}");
    }
}

#[test]
fn a_function_that_is_not_known_leaves_the_accesses_known() {
    let body = "tmp0 = libdevice.j0(tl.load(in_ptr0 + (xindex), xmask))\ntl.store(out_ptr0 + (xindex), tmp0, xmask)";
    let kernel = read(COPY, body).unwrap();
    assert_eq!(
        (kernel.gap.as_deref(), kernel.obstacle_to_proof(), kernel.accesses().count()),
        (Some("uses j0"), None, 2)
    );
}

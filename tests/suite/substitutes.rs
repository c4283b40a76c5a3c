//! Each substitute for an instruction of a later GPU gives what the instruction gives.

use testkit::host::Kernel;

use crate::support::*;

const THREADS: usize = 1024;
/// That a thread reads, and that it writes.
const WORDS: usize = 4;

/// How a result's words are divided, so that one NaN can pass for another: the bits of a number, and those of infinity.
#[derive(Clone, Copy)]
struct Numbers(u32, u32);
const EXACT: Numbers = Numbers(32, u32::MAX);
const FLOAT32: Numbers = Numbers(32, 0x7f80_0000);
const FLOAT16: Numbers = Numbers(16, 0x7c00);
const BFLOAT16: Numbers = Numbers(16, 0x7f80);
const E4M3: Numbers = Numbers(8, 0x7e);
const E5M2: Numbers = Numbers(8, 0x7c);

/// The code turns `%a`, `%b`, `%c` and `%d` into the same four. `%h` and `%k` are the halves of `%d`, before and after.
/// `%own` and `%room` are the addresses of the thread's words, and of as many in shared memory.
const CASES: &[(&str, Numbers)] = &[
    ("add.bf16 %h, %h, %k; sub.bf16x2 %a, %a, %b; mul.rn.bf16x2 %b, %b, %c;", BFLOAT16),
    ("max.NaN.bf16x2 %a, %a, %b; min.bf16x2 %b, %b, %c; neg.bf16 %h, %h;", BFLOAT16),
    ("max.f16x2 %a, %a, %b; min.NaN.f16 %h, %h, %k;", FLOAT16),
    ("max.NaN.f32 %a, %a, %b; min.NaN.f32 %b, %b, %c;", FLOAT32),
    ("setp.gt.bf16 %p, %h, %k; @%p add.s16x2 %a, %a, %b; @!%p add.s16x2 %b, %b, %c;", EXACT),
    ("setp.gt.bf16x2 %p|%q, %a, %b; selp.b32 %a, 1, 0, %p; selp.b32 %b, 1, 0, %q;", EXACT),
    ("and.b32 %e, %e, 16; shl.b32 %e, 0xffff, %e; redux.sync.add.s32 %a, %a, %e;", EXACT),
    ("cvt.rn.bf16x2.f32 %a, %a, %b; cvt.rn.bf16.s16 %h, %h; cvt.rn.bf16.f16 %k, %k;", BFLOAT16),
    ("cvt.rn.f16x2.f32 %a, %a, %b; cvt.rn.f16x2.e4m3x2 %b, %h; cvt.rn.f16x2.e5m2x2 %c, %k;", FLOAT16),
    ("cvt.f32.bf16 %a, %h; cvt.rzi.s32.bf16 %b, %k;", FLOAT32),
    ("cvt.rn.satfinite.e4m3x2.f32 %h, %a, %b; cvt.rn.satfinite.e4m3x2.f16x2 %k, %c;", E4M3),
    ("cvt.rn.satfinite.e5m2x2.f32 %h, %a, %b; cvt.rn.satfinite.e5m2x2.f16x2 %k, %c;", E5M2),
    ("redux.sync.add.s32 %a, %a, 0xffffffff; redux.sync.min.u32 %b, %b, -1; redux.sync.or.b32 %c, %c, -1;", EXACT),
    ("createpolicy.fractional.L2::evict_last.b64 %x, 1.0; ld.global.L2::cache_hint.b32 { %a }, [ %own + 4 ], %x;", EXACT),
    (
        "rem.u32 %a, %a, 17; cp.async.cg.shared.global [%room], [%own], 16, %a; cp.async.commit_group;
        cp.async.wait_group 0; ld.shared.v4.b32 {%a, %b, %c, %d}, [%room]; mov.b32 {%h, %k}, %d;",
        EXACT,
    ),
    (
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%room], {%a, %b, %c, %d}; bar.sync 0;
        ld.shared.v4.b32 {%a, %b, %c, %d}, [%room]; mov.b32 {%h, %k}, %d;",
        EXACT,
    ),
    (
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%room], {%a, %b, %c, %d}; bar.sync 0;
        ld.shared.v4.b32 {%a, %b, %c, %d}, [%room]; mov.b32 {%h, %k}, %d;",
        EXACT,
    ),
    // The factors are 0 and 2, so that the sums are exact.
    (
        "and.b32 %a, %a, 0x40004000; and.b32 %b, %b, 0x40004000; and.b32 %c, %c, 0x40004000; and.b32 %d, %d, 0x40004000;
        mov.b32 %e, 0x3f800000; mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
        {%a, %b, %c, %d}, {%a, %b, %c, %d}, {%d, %a}, {%e, %e, %e, %e}; mov.b32 {%h, %k}, %d;",
        FLOAT32,
    ),
    ("atom.global.add.v2.f32 {%c, %d}, [%own], {%c, %d}; ld.global.v2.b32 {%a, %b}, [%own];", FLOAT32),
    (
        "atom.global.gpu.relaxed.add.noftz.bf16 %h, [%own+2], %k; red.global.add.noftz.bf16x2 [%own+4], %c;
        ld.global.v2.b32 {%a, %b}, [%own];",
        BFLOAT16,
    ),
];

fn module_with(code: &str) -> String {
    format!(
        ".version 8.4 .target sm_90 .address_size 64
        .entry k(.param .u64 words) .reqntid {THREADS} {{
        .reg .b32 %a, %b, %c, %d, %e, %room; .reg .b16 %h, %k; .reg .b64 %own, %x; .reg .pred %p, %q;
        .shared .align 16 .b32 room[{}];
        mov.u32 %e, %tid.x; ld.param.u64 %own, [words]; mad.wide.u32 %own, %e, 16, %own;
        mov.u32 %room, room; mad.lo.u32 %room, %e, 16, %room;
        ld.global.v4.b32 {{%a, %b, %c, %d}}, [%own]; mov.b32 {{%h, %k}}, %d;
        {code}
        mov.b32 %d, {{%h, %k}}; st.global.v4.b32 [%own], {{%a, %b, %c, %d}};
        ret; }}",
        THREADS * WORDS
    )
}

/// Any bits, numbers around the range of float8, halfway cases, and the ends of the ranges.
fn draw(random: &mut fastrand::Rng) -> u32 {
    let ordinary = random.u32(..) & 0x807f_ffff | random.u32(108..146) << 23;
    let ends = [0, 1 << 31, 0x7f80_0000, 0xff80_7c00, 0x7fc0_7f7f, 0x7f7f_ffff, 0x0001_0001];
    [random.u32(..), ordinary, ordinary & 0xfff8_0000, ordinary & 0xffff_8000, random.choice(ends).unwrap()]
        [random.usize(..5)]
}

/// The numbers that the kernel leaves. `None` is NaN.
fn results(ptx: &str, words: &[u32], Numbers(bits, infinity): Numbers) -> Vec<Option<u32>> {
    let address = host::upload(words);
    Kernel::load(ptx, c"k").launch(0, THREADS as u32, &[address]).check();
    host::synchronize(0);
    let mask = u32::MAX >> (32 - bits);
    let numbers = |word: u32| (0..32 / bits).map(move |place| word >> (place * bits) & mask);
    let all = host::download(address, words.len()).into_iter().flat_map(numbers);
    all.map(|number| (number & mask >> 1 <= infinity).then_some(number)).collect()
}

cases!(
    #[needs(Sm90)]
    fn each_substitute_gives_what_its_instruction_gives() {
        host::use_gpu(0);
        let mut random = fastrand::Rng::with_seed(0);
        for &(code, numbers) in CASES {
            let words = Vec::from_iter((0..THREADS * WORDS).map(|_| draw(&mut random)));
            let original = module_with(code);
            let expected = results(&original, &words, numbers);
            for architecture in [75, 80] {
                let rewritten = devbound::retargeted(&ptx::Module::parse(&original).unwrap(), architecture).unwrap();
                assert!(
                    architecture > 75 || rewritten.contains("devbound_") || code.starts_with("createpolicy"),
                    "{code}"
                );
                let actual = results(&rewritten, &words, numbers);
                let wrong = std::iter::zip(&actual, &expected).enumerate().find(|(_, (ours, theirs))| ours != theirs);
                assert!(wrong.is_none(), "on sm_{architecture}, {code} gives {wrong:x?}");
            }
        }
    }
);

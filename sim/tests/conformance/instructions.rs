//! What single PTX instructions compute, at the edges where an interpreter is likely to be wrong.

use testkit::cases;
use testkit::host::{self, Kernel};

/// Runs each snippet on one warp, and gives what each left in `%r` in every lane.
fn evaluate(snippets: &[&str]) -> Vec<u32> {
    let mut body = String::new();
    for (index, snippet) in snippets.iter().enumerate() {
        body += &format!("{{ {snippet}; }} st.global.b32 [%out + {}], %r;\n", index * 128);
    }
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64
        .visible .entry snippets(.param .u64 results) {{
            .reg .b16 %h, %g; .reg .b32 %r, %s, %lane; .reg .b64 %d, %out; .reg .pred %p, %q;
            ld.param.u64 %out, [results]; mov.u32 %lane, %laneid; mad.wide.u32 %out, %lane, 4, %out;
            {body} ret;
        }}"
    );
    host::use_gpu(0);
    let results = host::alloc(snippets.len() * 128);
    Kernel::load(&ptx, c"snippets").launch(0, 32, &[results]).check();
    host::synchronize(0);
    host::download(results, snippets.len() * 32)
}

#[track_caller]
fn assert_lanes(table: &[(&str, &dyn Fn(u32) -> u32)]) {
    let results = evaluate(&Vec::from_iter(table.iter().map(|(snippet, _)| *snippet)));
    for ((snippet, expected), lanes) in table.iter().zip(results.chunks(32)) {
        assert_eq!(lanes, Vec::from_iter((0..32).map(expected)), "{snippet}");
    }
}

#[track_caller]
fn assert_values(table: &[(&str, u32)]) {
    let results = evaluate(&Vec::from_iter(table.iter().map(|(snippet, _)| *snippet)));
    let wrong = table.iter().zip(results.into_iter().step_by(32)).filter(|((_, expected), actual)| expected != actual);
    let report = wrong.map(|((snippet, expected), actual)| format!("{snippet} gave {actual:#x}, not {expected:#x}\n"));
    assert_eq!(String::from_iter(report), "");
}

cases!(
    #[needs(Sm90)]
    fn integer_instructions_respect_width_and_sign() {
        assert_values(&[
            ("mul.hi.s32 %r, -2, 3", u32::MAX),
            ("mul.hi.u32 %r, -2, 3", 2),
            ("mul.wide.s16 %r, -2, 3", -6i32 as u32),
            ("mul.hi.u64 %d, -1, -1; cvt.u32.u64 %r, %d", u32::MAX - 1),
            ("mad.wide.s32 %d, -1, 4, 0x100000000; mov.b64 {%s, %r}, %d", 0),
            ("add.cc.u32 %s, -1, 1; addc.u32 %r, 5, 0", 6),
            ("sub.cc.u32 %s, 0, 1; subc.u32 %r, 5, 0", 4),
            ("mad.lo.cc.u32 %s, -1, -1, -1; madc.hi.u32 %r, -1, -1, 0", u32::MAX),
            ("add.sat.s32 %r, 0x7fffffff, 1", i32::MAX as u32),
            ("mov.b32 %r, 0x0001ffff; mov.b32 %s, 0x00020003; add.s16x2 %r, %r, %s", 0x0003_0002),
            ("div.s32 %r, -7, 2", -3i32 as u32),
            ("rem.s32 %r, -7, 2", u32::MAX),
            ("min.u32 %r, -1, 1", 1),
            ("min.s32 %r, -1, 1", u32::MAX),
            ("shl.b32 %r, 1, 33", 0),
            ("shr.s32 %r, -8, 40", u32::MAX),
            ("shr.u32 %r, -8, 28", 15),
            ("shf.l.wrap.b32 %r, 0x80000000, 1, 33", 3),
            ("shf.r.clamp.b32 %r, 1, 2, 40", 2),
            ("bfe.s32 %r, 0xf0, 4, 4", u32::MAX),
            ("bfe.u32 %r, -1, 28, 8", 15),
            ("bfi.b32 %r, 0xff, 0x1001, 4, 4", 0x10f1),
            ("bfind.s32 %r, -16", 3),
            ("clz.b32 %r, 1", 31),
            ("brev.b32 %r, 1", 1 << 31),
            ("popc.b64 %r, -1", 64),
            ("prmt.b32 %r, 0x03020180, 0x07060504, 0x7418", 0x0704_01ff),
            ("lop3.b32 %r, 0xf0, 0xcc, 0xaa, 0x6a", 0x6a),
            ("setp.lt.and.s32 %p|%q, 1, -1, 1; selp.b32 %r, 1, 0, %q", 1),
            ("mov.b32 %s, 0x180; cvt.s32.s8 %r, %s", -128i32 as u32),
            ("mov.b32 %s, -5; cvt.sat.u16.s32 %h, %s; cvt.u32.u16 %r, %h", 0),
        ]);
    }

    #[needs(Sm90)]
    fn floating_point_instructions_round_as_asked() {
        assert_values(&[
            ("add.rp.f32 %r, 0f3F800000, 0f00800000", 0x3f80_0001),
            ("fma.rm.f32 %r, 0f3F800000, 0f3F800000, 0f80800000", 0x3f7f_ffff),
            ("fma.rn.f32 %r, 0f3F800001, 0f3F800001, 0fBF800002", 0x2880_0000),
            ("mul.ftz.f32 %r, 0f00800000, 0f3F000000", 0),
            ("mul.f32 %r, 0f00800000, 0f3F000000", 0x0040_0000),
            ("div.rz.f32 %r, 1.0, 3.0", 0x3eaa_aaaa),
            ("sqrt.rn.f32 %r, 2.0", 0x3fb5_04f3),
            ("ex2.approx.f32 %r, 3.0", 0x4100_0000),
            ("add.sat.f32 %r, 0.75, 0.75", 0x3f80_0000),
            ("max.f32 %r, 0f7FC00000, 1.0", 0x3f80_0000),
            ("max.NaN.f32 %r, 0f7FC00000, 1.0", 0x7fff_ffff),
            ("copysign.f32 %r, -1.0, 2.0", 0xc000_0000),
            ("setp.ltu.f32 %p, 0f7FC00000, 1.0; selp.b32 %r, 1, 0, %p", 1),
            ("setp.ne.f32 %p, 0f7FC00000, 1.0; selp.b32 %r, 1, 0, %p", 0),
            ("div.rp.f64 %d, 1.0, 3.0; cvt.u32.u64 %r, %d", 0x5555_5556),
            ("mov.f32 %s, 2.5; cvt.rni.s32.f32 %r, %s", 2),
            ("mov.f32 %s, -1.5; cvt.rzi.u32.f32 %r, %s", 0),
            ("mov.f32 %s, -1.5; cvt.rmi.f32.f32 %r, %s", 0xc000_0000),
            ("mov.b32 %s, -1; cvt.rz.f32.u32 %r, %s", 0x4f7f_ffff),
        ]);
    }

    #[needs(Sm90)]
    fn half_precision_instructions_work_on_each_half() {
        assert_values(&[
            ("mov.f32 %s, 1.0; mov.f32 %r, -2.0; cvt.rn.f16x2.f32 %r, %s, %r", 0x3c00_c000),
            ("mov.b32 %s, 0x3f818000; cvt.rn.bf16.f32 %h, %s; cvt.u32.u16 %r, %h", 0x3f82),
            ("mov.b32 %s, 0x3f801000; cvt.rna.tf32.f32 %r, %s", 0x3f80_2000),
            ("mov.b16 %h, 1; cvt.f32.f16 %r, %h", 0x3380_0000),
            ("mov.b32 %s, 0x3c004000; fma.rn.f16x2 %r, %s, %s, %s", 0x4000_4600),
            ("mov.b32 %s, 0x3f804000; mul.bf16x2 %r, %s, %s", 0x3f80_4080),
            ("mov.b16 %h, 0x7bff; add.f16 %g, %h, %h; mov.b32 %r, {%g, %h}", 0x7bff_7c00),
            ("mov.b32 %s, 0x3c00c000; neg.f16x2 %r, %s; set.gt.f16x2.f16x2 %r, %r, %s", 0x0000_3c00),
        ]);
    }

    #[needs(Sm90)]
    fn floats_of_8_bits_round_to_even_and_saturate() {
        let from_singles = |opcode: &str, high: f32, low: f32| {
            let (high, low) = (high.to_bits(), low.to_bits());
            format!(
                "mov.b32 %s, {high}; mov.b32 %r, {low}; cvt.rn.satfinite.{opcode}.f32 %h, %s, %r; cvt.u32.u16 %r, %h"
            )
        };
        assert_values(&[
            (&from_singles("e4m3x2", 1.0, -2.0), 0x38c0),
            (&from_singles("e4m3x2", 1.0625, 1.1875), 0x383a),
            (&from_singles("e4m3x2", 256.0, 1e9), 0x787e),
            (&from_singles("e4m3x2", f32::NAN, f32::NEG_INFINITY), 0x7ffe),
            (&from_singles("e4m3x2", 1.0 / 512.0, 1.0 / 1024.0), 0x0100),
            (&from_singles("relu.e4m3x2", -1.0, 1.0), 0x0038),
            (&from_singles("e5m2x2", 1.125, -1.375), 0x3cbe),
            (&from_singles("e5m2x2", f32::INFINITY, f32::NAN), 0x7b7f),
            ("mov.b32 %s, 0x3c00fc00; cvt.rn.satfinite.e4m3x2.f16x2 %h, %s; cvt.u32.u16 %r, %h", 0x38fe),
            ("mov.b32 %s, 0x3d807bff; cvt.rn.satfinite.e5m2x2.f16x2 %h, %s; cvt.u32.u16 %r, %h", 0x3e7b),
            ("mov.b16 %h, 0x7e81; cvt.rn.f16x2.e4m3x2 %r, %h", 0x5f00_9800),
            ("mov.b16 %h, 0x7f38; cvt.rn.f16x2.e4m3x2 %r, %h", 0x7fff_3c00),
            ("mov.b16 %h, 0x7c81; cvt.rn.f16x2.e5m2x2 %r, %h", 0x7c00_8100),
            ("mov.b16 %h, 0xbc3c; cvt.rn.relu.f16x2.e5m2x2 %r, %h", 0x0000_3c00),
        ]);
    }

    // Triton's sine and cosine keep such a pointer while they reduce a large angle.
    #[needs(Sm90)]
    fn a_local_address_may_be_cut_to_32_bits() {
        let stored =
            ".local .align 4 .b8 words[8]; mov.u64 %d, words; cvt.u32.u64 %s, %d; st.local.b32 [%s + 4], %lane";
        assert_lanes(&[
            (&format!("{stored}; ld.local.b32 %r, [%d + 4]"), &|lane| lane),
            (&format!("{stored}; cvt.u64.u32 %d, %s; cvta.local.u64 %d, %d; ld.b32 %r, [%d + 4]"), &|lane| lane),
        ]);
    }

    #[needs(Sm90)]
    fn the_lanes_of_a_warp_exchange_values() {
        assert_lanes(&[
            ("shfl.sync.bfly.b32 %r, %lane, 5, 31, -1", &|lane| lane ^ 5),
            ("shfl.sync.up.b32 %r, %lane, 3, 0, -1", &|lane| lane.checked_sub(3).unwrap_or(lane)),
            ("shfl.sync.down.b32 %s|%p, %lane, 3, 0x181f, -1; selp.b32 %r, %s, 99, %p", &|lane| {
                if lane % 8 < 5 { lane + 3 } else { 99 }
            }),
            ("shfl.sync.idx.b32 %r, %lane, 2, 0x101f, -1", &|lane| lane / 16 * 16 + 2),
            ("setp.lt.u32 %p, %lane, 4; vote.sync.ballot.b32 %r, !%p, -1", &|_| !15),
            ("setp.lt.u32 %p, %lane, 4; vote.sync.all.pred %q, %p, -1; selp.b32 %r, 1, 0, %q", &|_| 0),
            ("redux.sync.add.u32 %r, %lane, -1", &|_| 496),
            ("shr.u32 %s, %lane, 3; match.any.sync.b32 %r, %s, -1", &|lane| 0xff << (lane / 8 * 8)),
            ("mov.u32 %r, %lanemask_lt", &|lane| (1 << lane) - 1),
            (
                "mov.u32 %r, 0; again: add.u32 %r, %r, 1; setp.le.u32 %p, %r, %lane; @%p bra again; shfl.sync.bfly.b32 %r, %r, 31, 31, -1",
                &|lane| 32 - lane,
            ),
        ]);
    }
);

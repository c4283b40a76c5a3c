//! The ABI only grows: the library and its header, held against those of earlier releases in `tests/abi/`.

use std::process::Command;

use testkit::stage;

use crate::support::*;

const CURRENT: &str = include_str!("../../include/devbound.h");
/// Each release's header has all of the one before.
const FROZEN: &str = include_str!("../abi/0.2/devbound.h");
const FIRST: &str = include_str!("../abi/0.1/devbound.h");
/// What version 0.3 has removed. Each such member's place is kept, as the offsets of the others show.
const REMOVED: [&str; 4] = ["share_with", "shared_dim", "memory_peek_stats", "program_peek_info"];

fn without_comments(header: &str) -> String {
    header.split("/*").map(|part| part.split_once("*/").map_or(part, |(_, code)| code)).collect()
}

/// C that compiles after a header only if that one keeps all of the frozen one.
fn checks() -> String {
    let frozen = without_comments(FROZEN);
    let is_removed = |name: &str| REMOVED.iter().any(|removed| name.contains(removed));
    // C allows a macro, a typedef or a function to be declared twice only if the two agree.
    let is_constant = |line: &&str| line.starts_with("#define") && !line.contains("API_VERSION");
    let is_typedef = |line: &&str| line.starts_with("typedef") && line.ends_with(';');
    let mut lines: Vec<_> =
        frozen.lines().filter(|line| is_constant(line) || is_typedef(line)).map(String::from).collect();
    lines.push(frozen.split_once("extern \"C\" {").unwrap().1.split_once("#ifdef").unwrap().0.replace("#endif", ""));

    for definition in frozen.split("typedef struct ").skip(1) {
        let (name, body) = definition.split_once('}').unwrap().0.split_once(" {").unwrap();
        if is_removed(name) {
            continue;
        }
        let body = body.replace("struct devbound_shared_dim", "void");
        let can_grow = body.trim_start().starts_with("size_t size;");
        lines.push(format!("struct old_{name} {{{body}}};"));
        lines.push(format!("HOLD(sizeof(struct old_{name}) {} sizeof({name}));", if can_grow { "<=" } else { "==" }));
        for member in body.trim().split_terminator(';') {
            let declarator = member.split([')', '[']).next().unwrap();
            let member = declarator.rsplit([' ', '*']).next().unwrap();
            if is_removed(member) {
                continue;
            }
            lines.push(format!("HOLD(offsetof(struct old_{name}, {member}) == offsetof({name}, {member}));"));
            lines.push(format!(
                "HOLD(__builtin_types_compatible_p(TYPE(struct old_{name}, {member}), TYPE({name}, {member})));"
            ));
        }
    }
    "#define HOLD(fact) _Static_assert(fact, #fact)\n#define TYPE(of, member) __typeof__(((of *)0)->member)\n"
        .to_owned()
        + &lines.join("\n")
}

fn compare(header: &str) -> child::Finished {
    let source = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&source, format!("{header}\n{}", checks())).unwrap();
    let flags = ["-xc", "-std=c11", "-Werror", "-fsyntax-only"];
    child::run(Command::new("cc").args(flags).arg(source.path()), child::DEFAULT_LIMIT)
}

cases!(
    #[needs(Sm90)]
    fn a_program_built_against_the_frozen_header_runs_on_this_library() {
        assert_eq!(child::succeed(Command::new(stage::bin("abi_0.1")).arg(stage::model("et16-mlp"))).stderr, "");
    }

    fn that_program_calls_every_function_and_names_every_status() {
        let (frozen, program) = (without_comments(FIRST), include_str!("../abi/0.1/program.c"));
        for word in frozen.split([' ', '*', '\n']) {
            let function = word
                .find('(')
                .map(|end| &word[..=end])
                .filter(|_| word.starts_with("devbound_") && !word.contains(")("));
            let status = Some(word).filter(|word| word.starts_with("DEVBOUND_ERROR_"));
            assert!(function.or(status).is_none_or(|name| program.contains(name)), "{word}");
        }
    }

    fn the_header_keeps_every_frozen_prototype_constant_size_and_offset() {
        let compared = compare(CURRENT);
        assert!(compared.succeeded(), "{compared}");
    }

    fn the_comparison_allows_growth_and_notices_any_other_change() {
        for (old, new, is_allowed) in [
            ("const char *weights_sha256;", "const char *weights_sha256; int added;", true),
            ("uint64_t byte_offset;", "uint64_t byte_offset; int added;", false),
            ("size_t max_plans;", "size_t added; size_t max_plans;", false),
            ("int32_t architecture;", "float architecture;", false),
            ("DEVBOUND_ERROR_FAULT 16", "DEVBOUND_ERROR_FAULT 22", false),
            ("devbound_trim(int32_t", "devbound_trim(int64_t", false),
            ("uint64_t devbound_event;", "uint32_t devbound_event;", false),
        ] {
            assert_eq!(compare(&FROZEN.replace(old, new)).succeeded(), is_allowed, "{new}");
        }
    }
);

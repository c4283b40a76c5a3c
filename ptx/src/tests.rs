use crate::*;

const MODULE: &str = r#"// Made by a compiler.
.version 9.4
.target sm_90a, debug
.address_size 64
.extern .func (.param .b32 result) helper
(
    .param .b64 helper_param_0 // the only one
) .noreturn;
.global .align 4 .b8 table[2][2] = {{1, 2}, {-3, 0x4}}, other = generic(table);
.extern .shared .align 16 .b8 room[];
.visible .entry k(.param .u64 .ptr.global.align 8 k_param_0, .param .align 64 .b8 k_param_1[128])
.reqntid 32, 4 .explicitcluster
{
    .reg .b32 %r<4>;
    .loc 1 2 3 // a ; in a comment
    { .reg .pred p; WAIT: @!p bra WAIT; }
    //! keep this
    .pragma "nounroll;";
    @%p1 ld.global.L1::evict_last.v2.b32 { %r1, %r2 }, [ %rd1 + -8 ]; /* } */
    call.uni (result), // why;
        helper, (argument);
    future.op[%rd2, {%r1, %r2}];
}
.file 1 "a.py"
.section .debug_info { .b8 1 }
"#;

const PRINTED: &str = r#".version 9.4
.target sm_90a, debug
.address_size 64
.extern .func (.param .b32 result) helper(.param .b64 helper_param_0)
.noreturn
;
.global .align 4 .b8 table[2][2] = {{1, 2}, {-3, 0x4}};
.global .align 4 .b8 other = generic(table);
.extern .shared .align 16 .b8 room[];
.visible .entry k(.param .u64 .ptr.global.align 8 k_param_0, .param .align 64 .b8 k_param_1[128])
.reqntid 32, 4
.explicitcluster
{
.reg .b32 %r<4>;
{
.reg .pred p;
WAIT:
@!p bra WAIT;
}
//! keep this
.pragma "nounroll;";
@%p1 ld.global.L1::evict_last.v2.b32 { %r1, %r2 }, [ %rd1 + -8 ];
call.uni (result), // why;
        helper, (argument);
future.op [%rd2, {%r1, %r2}];
}
"#;

fn targets(body: &str) -> Result<Vec<(usize, usize)>> {
    Ok(ControlFlow::of(&parse_statements(body)?)?.branches().collect())
}

#[test]
fn a_module_prints_as_ptx_that_parses_to_the_same() {
    assert_eq!(Module::parse(MODULE).unwrap().to_string(), PRINTED);
    assert_eq!(Module::parse(PRINTED).unwrap().to_string(), PRINTED);
}

#[test]
fn declarations_and_operands_are_read_on_demand() {
    let module = Module::parse(MODULE).unwrap();
    let numbers = [1, 2, 3u64.wrapping_neg(), 4].map(Literal::Integer);
    assert_eq!(module.variables().next().unwrap().initial_values().unwrap(), numbers);
    let kernel = module.kernel("k").unwrap();
    let described = Vec::from_iter(kernel.parameters.iter().map(|it| (it.element_type, it.alignment)));
    assert_eq!(described, [("u64", None), ("b8", Some(64))]);

    let [_, load, call, future] = Vec::from_iter(kernel.instructions())[..] else { panic!("there are four") };
    assert!(load.line == 19 && load.has("L1") && !load.has("glob"));
    let registers = Operand::List(vec![Operand::Name("%r1"), Operand::Name("%r2")]);
    assert_eq!(load.parse_operands().unwrap(), [registers, Operand::Offset(Operand::Name("%rd1").into(), -8)]);
    assert_eq!(load.split_operands().0, "{ %r1, %r2 }");
    assert_eq!(Vec::from_iter(names(&call.operands)), ["result", "helper", "argument"]);
    assert_eq!(Vec::from_iter(future.addresses().flat_map(names)), ["%rd2", "%r1", "%r2"]);
}

#[test]
fn a_branch_leads_to_the_label_of_its_own_scope_though_another_is_nearer() {
    assert_eq!(targets("{ L: a; b; c; bra L; } { L: d; bra L; }").unwrap(), [(3, 0), (5, 4)]);
    assert_eq!(targets("L: a; { bra L; { L: b; } } bra END; END:").unwrap(), [(1, 0), (3, 4)]);
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line() {
    for (body, message) in [
        ("{ L: a; }\nbra L;", "line 2; error: unknown label 'L'"),
        ("L: a; L: b;", "line 1; error: the label 'L' is defined twice in one scope"),
        ("brx.idx %r1, list;", "line 1; error: a computed branch cannot be followed"),
        ("a;\n\nb", "line 3; error: syntax error near '': expected ';'"),
        (&"{".repeat(100), "line 1; error: scopes are nested too deeply"),
    ] {
        assert_eq!(targets(body).unwrap_err().to_string(), message);
    }
}

#[test]
fn damaged_text_is_refused_or_prints_as_what_parses_again() {
    let cuts = (0..MODULE.len()).map(|end| MODULE[..end].to_owned());
    let letters = ["", "{", "}", ";", "/", "\"", ".", ",", "(", "[", "@", "é", "\n", ":"];
    let changes = (0..MODULE.len()).flat_map(|at| letters.map(|it| [&MODULE[..at], it, &MODULE[at + 1..]].concat()));
    for text in cuts.chain(changes) {
        let Ok(module) = Module::parse(&text) else { continue };
        for function in module.functions() {
            _ = ControlFlow::of(function.statements());
            function.instructions().for_each(|it| _ = (it.parse_operands(), it.addresses().count()));
        }
        assert!(Module::parse(&module.to_string()).is_ok(), "{text}");
    }
}

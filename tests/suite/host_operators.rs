//! Operators that the host registers, through the Rust interface.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use devbound::{
    Buffer, DType, ErrorKind, Geometry, Gpu, KernelArgument, LoadOptions, Module, Operator, OperatorCall,
    OperatorResult, Program, Stream, Value,
};
use serde_json::json;

use crate::support::foreign::{self, run};
use crate::support::*;

static RUNS: AtomicUsize = AtomicUsize::new(0);

fn like_x(call: &mut OperatorCall) -> OperatorResult {
    let x = call.tensor("x")?.clone();
    Ok(call.make_result(0, x.dtype(), x.shape(), None).map(drop)?)
}

/// `example::add` and `example::count`, which launch a kernel for each element. The first goes through a block of its own.
fn operators(gpu: &Gpu) -> [Operator; 2] {
    let kernel = Module::from_bytes(gpu, host::KERNELS.as_bytes()).unwrap().kernel("add").unwrap();
    let add = move |to: Pointer, from: Pointer, addend: u32, stream: &Stream| {
        let arguments =
            [KernelArgument::pointer(to, 4), KernelArgument::pointer(from, 4), KernelArgument::value(&addend)];
        unsafe { kernel.launch(Geometry { grid: [1; 3], block: [1; 3], shared_bytes: 0 }, &arguments, stream) }
    };
    let increment = add.clone();
    let sum = Operator::new("example::add", move |call| {
        RUNS.fetch_add(1, SeqCst);
        assert_eq!(devbound::current_device()?, Some(call.ordinal()));
        call.result(0).map(drop).or_else(|_| like_x(call))?;
        let (x, sum, stream) = (call.tensor("x")?, call.result(0)?, call.stream());
        let (&Value::Int(addend), count) = (call.argument("addend")?, x.shape()[0] as usize) else { panic!() };
        let spare = Buffer::new(&stream, 4)?;
        ok(unsafe { devbound_memset(call.ordinal(), sum.as_raw(), 0, 8 * count, stream.as_raw()) });
        for at in (0..count).map(|index| 8 * index) {
            add(spare.as_raw(), x.as_raw().wrapping_byte_add(at), addend as u32, &stream)?;
            add(sum.as_raw().wrapping_byte_add(at), spare.as_raw(), 0, &stream)?;
        }
        Ok(())
    });
    let count = Operator::new("example::count.default", move |call| {
        let total = call.tensor("total")?.as_raw();
        Ok(increment(total, total, 1, &call.stream())?)
    });
    [sum, count.writes("total")]
}

fn register(operators: impl IntoIterator<Item = Operator>) {
    operators.into_iter().for_each(|operator| unsafe { operator.register() }.unwrap());
}

fn replayable([sum, count]: [Operator; 2]) -> [Operator; 2] {
    [sum.described_by(like_x), count.described_by(|_| Ok(()))].map(Operator::replayable)
}

/// The model, with `run` in the place of `example::add`.
fn with_add(gpu: &Gpu, run: impl Fn(&mut OperatorCall) -> OperatorResult + Send + Sync + 'static) -> Program {
    let [_, count] = operators(gpu);
    register([Operator::new("example::add", run), count]);
    let program = foreign::load(gpu, LoadOptions::new()).unwrap();
    ["example::add", "example::count"].into_iter().for_each(|name| Operator::unregister(name).unwrap());
    program
}

/// The buffer counts the calls, and a clone and a reset start it anew.
fn check_calls(program: &Program, stream: &Stream) {
    for (x, total) in [&[1, 2, 3][..], &[7], &[4, 5, 6], &[1, 1, 1]].into_iter().zip(106..) {
        let sum = Vec::from_iter(x.iter().map(|value| value + x.len() as i64));
        assert_eq!(run(program, x, stream).unwrap(), [sum, vec![total]]);
    }
    assert_eq!(run(&program.try_clone().unwrap(), &[0], stream).unwrap(), [[1], [106]]);
    program.reset(stream).unwrap();
    assert_eq!(run(program, &[0], stream).unwrap(), [[1], [106]]);
}

cases!(
    fn replayable_operators_are_captured_once_and_leave_nothing_behind() {
        let (gpu, stream) = open_gpu();
        register(replayable(operators(&gpu)));
        let program = foreign::load(&gpu, LoadOptions::new()).unwrap();
        assert_eq!(RUNS.load(SeqCst), 0, "a load only asks for the results' shapes");
        check_calls(&program, &stream);
        let (runs, replays) = (RUNS.load(SeqCst), program.info().unwrap().replays);
        assert_eq!(run(&program, &[9, 8, 7], &stream).unwrap(), [vec![12, 11, 10], vec![107]]);
        assert_eq!((RUNS.load(SeqCst), program.info().unwrap().replays), (runs, replays + 1));

        let plan = program.plan(&[&[3]]).unwrap().to_string();
        let counting = plan.lines().find(|line| line.contains("operator example::count")).unwrap();
        assert!(counting.contains("writes w0[0..8]; needs 1") && !plan.contains("runs once"), "{plan}");
        drop(program);
        host::eventually("the graphs' blocks are free", || {
            gpu.trim().and_then(|()| gpu.memory_stats()).unwrap().blocks_in_use == 0
        });
    }

    #[needs(Timing)]
    fn preparing_runs_no_operator_on_the_gpu() {
        let (gpu, stream) = open_gpu();
        register(replayable(operators(&gpu)));
        let program = foreign::load(&gpu, LoadOptions::new()).unwrap();
        program.prepare(&[&[3]], 2).unwrap();
        assert_eq!(RUNS.load(SeqCst), 4, "each of two graphs has two");
        check_calls(&program, &stream);
    }

    fn replayable_operators_also_run_without_a_graph() {
        let (gpu, stream) = open_gpu();
        register(replayable(operators(&gpu)));
        check_calls(&foreign::load(&gpu, LoadOptions::new().replay(false)).unwrap(), &stream);
    }

    fn other_operators_run_on_every_call_and_may_make_their_results_then() {
        let (gpu, stream) = open_gpu();
        register(operators(&gpu));
        let program = foreign::load(&gpu, LoadOptions::new()).unwrap();
        Operator::unregister("example::add").unwrap();
        check_calls(&program, &stream);
        assert_eq!((RUNS.load(SeqCst), devbound::current_device().unwrap()), (12, None));
        let reason = program.why_not_replayed().unwrap().unwrap();
        assert!(reason.contains("example::add is not registered as one that may be replayed"), "{reason}");
    }

    fn a_refusal_names_the_operators_that_nobody_supplies() {
        let (gpu, _) = open_gpu();
        let load = || foreign::load(&gpu, LoadOptions::new().libtorch(true));
        fails(load(), ErrorKind::Unsupported, "C interface: example::add, example::count. Decompose them");
        let [sum, count] = replayable(operators(&gpu));
        register([sum]);
        fails(load(), ErrorKind::Unsupported, "C interface: example::count. ");
        register([count.writes("totals")]);
        fails(load(), ErrorKind::Unsupported, "declared to write \"totals\", but its arguments are: total");
        fails(
            foreign::load_shims(&gpu, LoadOptions::new()),
            ErrorKind::Unsupported,
            "aten::cummax, aten::randint.generator to",
        );
    }

    fn a_registration_that_cannot_work_is_refused() {
        let nothing = |name| Operator::new(name, |_| Ok(()));
        let refuse =
            |operator: Operator, phrase| fails(unsafe { operator.register() }, ErrorKind::InvalidArgument, phrase);
        refuse(nothing("cummax"), "must be like \"aten::cummax\"");
        refuse(nothing("a::b").replayable(), "only if it describes its results");
        register([nothing("a::b")]);
        refuse(nothing("a::b.default"), "already registered");
        Operator::unregister("a::b").unwrap();
        fails(Operator::unregister("a::b"), ErrorKind::NotFound, "no operator a::b");
    }

    fn an_aten_import_gets_its_arguments_by_name_and_only_the_results_that_are_used() {
        let (gpu, stream) = open_gpu();
        let filled = |call: &mut OperatorCall, count: i64, byte| {
            let (stream, result) = (call.stream(), call.make_result(0, DType::Int64, &[count], None)?.as_raw());
            ok(unsafe { devbound_memset(call.ordinal(), result, byte, 8 * count as usize, stream.as_raw()) });
            Ok(())
        };
        let cummax = Operator::new("aten::cummax", move |call| {
            assert_eq!((call.result_count(), call.argument("dim")?), (1, &Value::Int(0)));
            filled(call, call.tensor("self")?.shape()[0], 0)
        });
        let randint = Operator::new("aten::randint.generator", move |call| {
            let expected = [
                ("high", Value::Int(1)),
                ("size", Value::List(vec![Value::Int(2)])),
                ("dtype", Value::DType(DType::Int64)),
                ("layout", Value::None),
                ("device", Value::Device { is_host: false }),
                ("pin_memory", Value::None),
            ];
            assert_eq!(call.arguments(), expected.map(|(name, value)| (name.to_owned(), value)));
            filled(call, 2, 0xff)
        });
        register([cummax, randint]);
        let program = foreign::load_shims(&gpu, LoadOptions::new()).unwrap();
        assert_eq!(run(&program, &[3, 4], &stream).unwrap(), [[0, 0], [-1, -1]]);
    }

    fn an_operator_that_fails_fails_its_call_and_nothing_else() {
        type Run = fn(&mut OperatorCall) -> OperatorResult;
        let (gpu, stream) = open_gpu();
        let failures: [(Run, _, _); 7] = [
            (|_| Err("no luck".into()), ErrorKind::Model, "operator example::add: no luck"),
            (|_| panic!("out of luck"), ErrorKind::Model, "it panicked: out of luck"),
            (|_| Ok(()), ErrorKind::Model, "it did not make result 0 of 1"),
            (|call| like_x(call).and(like_x(call)), ErrorKind::Model, "result 0 is already made"),
            (|call| Ok(call.make_result(1, DType::Bool, &[], None).map(drop)?), ErrorKind::Model, "no result 1"),
            (|call| Ok(call.make_result(0, DType::Bool, &[2], Some(&[-1])).map(drop)?), ErrorKind::Model, "below 0"),
            (|call| Ok(Buffer::new(&call.stream(), 1 << 45).map(drop)?), ErrorKind::OutOfMemory, "example::add"),
        ];
        for (function, kind, phrase) in failures {
            fails(run(&with_add(&gpu, function), &[1], &stream), kind, phrase);
        }
        assert_eq!(gpu.trim().and_then(|()| gpu.memory_stats()).unwrap().blocks_in_use, 0);
        register(operators(&gpu));
        check_calls(&foreign::load(&gpu, LoadOptions::new()).unwrap(), &stream);
    }

    fn a_failure_while_the_graph_is_built_leaves_the_program_usable() {
        let (gpu, stream) = open_gpu();
        let [sum, _] = replayable(operators(&gpu));
        let fails_first = |_: &mut OperatorCall| if RUNS.load(SeqCst) == 1 { Err("not yet".into()) } else { Ok(()) };
        register([sum, Operator::new("example::count", fails_first).described_by(|_| Ok(())).replayable()]);
        let program = foreign::load(&gpu, LoadOptions::new()).unwrap();
        fails(program.prepare(&[&[1]], 1), ErrorKind::Model, "operator example::count: not yet");
        program.prepare(&[&[1]], 1).unwrap();
        assert_eq!(run(&program, &[1], &stream).unwrap(), [[2], [105]]);
    }

    fn an_operator_reaches_its_own_tensors_and_no_further() {
        static ADDRESS: AtomicUsize = AtomicUsize::new(0);
        let (gpu, stream) = open_gpu();
        let program = with_add(&gpu, |call| {
            like_x(call)?;
            let (sum, stream) = (call.result(0)?.as_raw(), call.stream());
            stream.gpu().check_pointer(sum as usize, 8)?;
            fails(stream.gpu().check_pointer(sum as usize + 4, 8), ErrorKind::InvalidPointer, "4 are left");
            ADDRESS.store(call.tensor("x")?.as_raw() as usize, SeqCst);
            Ok(())
        });
        run(&program, &[1], &stream).unwrap();
        fails(gpu.check_pointer(ADDRESS.load(SeqCst), 8), ErrorKind::InvalidPointer, "freed");
    }

    fn what_would_wait_for_the_operators_own_call_is_refused() {
        let (gpu, stream) = open_gpu();
        let other = with_add(&gpu, like_x);
        let program = with_add(&gpu, move |call| {
            let (stream, refusal) = (call.stream(), "an operator cannot");
            fails(run(&other, &[1], &stream), ErrorKind::Unsupported, refusal);
            fails(other.reset(&stream), ErrorKind::Unsupported, refusal);
            fails(foreign::load(stream.gpu(), LoadOptions::new()), ErrorKind::Unsupported, refusal);
            fails(stream.gpu().trim(), ErrorKind::Unsupported, refusal);
            fails(Gpu::open(call.ordinal()), ErrorKind::Unsupported, refusal);
            refused(devbound_shutdown(call.ordinal()), DEVBOUND_ERROR_UNSUPPORTED, &[refusal]);
            like_x(call)
        });
        run(&program, &[1], &stream).unwrap();
    }

    fn the_last_shutdown_waits_for_an_operator_that_is_calling_devbound() {
        let (gpu, inside) = (start(), Arc::new(Barrier::new(2)));
        let entered = inside.clone();
        let add = Operator::new("example::add", move |call| {
            if RUNS.fetch_add(1, SeqCst) == 0 {
                entered.wait();
                for _ in 0..200 {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                    Buffer::new(&call.stream(), 8)?;
                }
            }
            like_x(call)
        });
        register([add, Operator::new("example::count", |_| Ok(()))]);
        let package = foreign::package("foreign", &foreign::proxy_calls());
        let model = Model::from_bytes(gpu, "et16-mlp", &package, options()).unwrap();
        let x = fixture::Tensor { shape: vec![1], bytes: vec![0; 8], dtype: "int64".into(), file: "".into() };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (inputs, outputs) =
                    ([Array::new(gpu, Place::Host, &x)], [0; 2].map(|_| Array::blank(gpu, Place::Host, &x)));
                let status = model.execute(&inputs, &outputs, NULL);
                assert!([DEVBOUND_OK, DEVBOUND_ERROR_NOT_INITIALIZED].contains(&status), "{status}");
            });
            inside.wait();
            ok(devbound_shutdown(gpu));
        });
    }

    #[needs(Env("LOOKS_UP", "1"))]
    fn an_operator_that_may_follow_its_data_does_not_run_after_a_bad_index() {
        let (gpu, stream) = open_gpu();
        register(operators(&gpu));
        let program = foreign::load(&gpu, LoadOptions::new()).unwrap();
        fails(run(&program, &[0, 2], &stream), ErrorKind::BadIndex, "index");
        assert_eq!(RUNS.load(SeqCst), 0);
        assert_eq!(run(&program, &[1, 0], &stream).unwrap(), [vec![2, 3], vec![106]]);
    }

    #[needs(Env("LOOKS_UP", "1"))]
    fn a_graph_is_guarded_only_if_its_operators_take_any_values() {
        let (gpu, stream) = open_gpu();
        register(replayable(operators(&gpu)));
        let reason = foreign::load(&gpu, LoadOptions::new()).unwrap().why_unguarded().unwrap().unwrap();
        assert_eq!(reason, "its operator example::add may use values as indices");
        ["example::add", "example::count"].into_iter().for_each(|name| Operator::unregister(name).unwrap());

        register(replayable(operators(&gpu)).map(Operator::takes_any_values));
        let program = foreign::load(&gpu, LoadOptions::new()).unwrap();
        program.prepare(&[&[2]], 1).unwrap();
        fails(run(&program, &[0, 2], &stream), ErrorKind::BadIndex, "index");
        program.reset(&stream).unwrap();
        assert_eq!(run(&program, &[1, 0], &stream).unwrap(), [vec![2, 3], vec![106]]);
    }

    fn a_list_of_calls_that_does_not_fit_the_library_is_refused() {
        let (gpu, stream) = open_gpu();
        register(operators(&gpu));
        let changes = [
            ("/nodes/0/node/inputs/0/arg", json!({ "as_int": 1 }), "other arguments than the package lists"),
            ("/nodes/0/node/inputs/1/arg", json!({ "as_sym_ints": [{ "as_int": 9 }, { "as_name": "s0" }] }), "other"),
            ("/nodes/0/node/inputs/1/arg", json!({ "as_tensor": {} }), "too few tensors"),
            ("/nodes/0/node/inputs/1/arg", json!({ "as_custom_obj": {} }), "which cannot be passed on"),
            ("/nodes/0/node/target", json!(7), "corrupt"),
            ("/nodes", json!([foreign::proxy_calls()["nodes"][0]]), "lacks one"),
            ("/nodes", json!([]), "imports functions that devbound lacks"),
        ];
        for (place, value, phrase) in changes {
            let mut calls = foreign::proxy_calls();
            *calls.pointer_mut(place).unwrap() = value;
            let program = LoadOptions::new().load_bytes(&gpu, &foreign::package("foreign", &calls), None);
            let error = program.and_then(|program| run(&program, &[1], &stream)).unwrap_err();
            assert!(error.to_string().contains(phrase), "{error}");
        }
    }
);

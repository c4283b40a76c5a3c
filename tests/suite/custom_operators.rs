//! Exported models with custom operators, which are registered through the C interface.

use std::ffi::CStr;

use crate::support::*;

/// `to[i] = from[i] * factor`, with a block for each element.
const SCALE: &str = "
.version 7.0
.target sm_70
.address_size 64
.visible .entry scale(.param .u64 to, .param .u64 from, .param .f32 factor) {
    .reg .b64 %to, %from;
    .reg .b32 %index;
    .reg .f32 %value, %factor;
    ld.param.u64 %to, [to]; ld.param.u64 %from, [from]; ld.param.f32 %factor, [factor];
    mov.u32 %index, %ctaid.x;
    mad.wide.u32 %to, %index, 4, %to; mad.wide.u32 %from, %index, 4, %from;
    ld.global.f32 %value, [%from]; mul.f32 %value, %value, %factor; st.global.f32 [%to], %value;
    ret;
}";

type Call = *mut devbound_operator_call;

fn values<'v>(start: *const *const devbound_value, count: usize) -> Vec<&'v devbound_value> {
    (0..count).map(|index| unsafe { &**start.add(index) }).collect()
}

fn arguments<'v>(call: Call) -> Vec<&'v devbound_value> {
    unsafe { values((*call).arguments, (*call).argument_count) }
}

fn items(list: &devbound_value) -> Vec<&devbound_value> {
    assert_eq!(list.kind, DEVBOUND_VALUE_LIST);
    values(list.items, list.item_count)
}

fn bytes_of(tensor: &devbound_tensor) -> usize {
    4 * unsafe { std::slice::from_raw_parts(tensor.shape, tensor.ndim as usize) }.iter().product::<i64>() as usize
}

unsafe extern "C" fn like_the_first(_: Pointer, call: Call) -> devbound_status {
    unsafe { devbound_operator_make_result(call, 0, &arguments(call)[0].tensor) }
}

/// It goes through a block of its own, so that it also serves a model for the CPU.
unsafe extern "C" fn scale(kernel: Pointer, call: Call) -> devbound_status {
    let [x, factor] = arguments(call)[..] else { panic!() };
    let (kernel, &devbound_operator_call { device, stream, results, .. }) =
        unsafe { (&*kernel.cast::<Kernel>(), &*call) };
    let (bytes, factor) = (bytes_of(&x.tensor), factor.real as f32);
    let block = get(|block| unsafe { devbound_alloc(device, bytes, stream, block) });
    let config = devbound_launch_config { grid: [bytes as u32 / 4, 1, 1], ..one_block(1) };
    ok(unsafe { devbound_copy(device, block, x.tensor.data, bytes, stream) });
    ok(kernel.launch(config, &[pointer_arg(block, bytes), pointer_arg(block, bytes), value_arg(&factor)], stream));
    ok(unsafe { devbound_copy(device, (*results).data, block, bytes, stream) });
    unsafe { devbound_free(device, block, stream) }
}

fn read(call: Call, tensor: &devbound_tensor) -> Vec<f32> {
    let mut values = vec![0f32; bytes_of(tensor) / 4];
    ok(unsafe {
        devbound_copy((*call).device, values.as_mut_ptr().cast(), tensor.data, bytes_of(tensor), (*call).stream)
    });
    values
}

fn write(call: Call, tensor: &devbound_tensor, values: &[f32]) {
    ok(unsafe { devbound_copy((*call).device, tensor.data, values.as_ptr().cast(), bytes_of(tensor), (*call).stream) });
}

unsafe extern "C" fn add_to(_: Pointer, call: Call) -> devbound_status {
    let [total, x] = arguments(call)[..] else { panic!() };
    let sums = read(call, &total.tensor).into_iter().zip(read(call, &x.tensor)).map(|(a, b)| a + b);
    write(call, &total.tensor, &Vec::from_iter(sums));
    DEVBOUND_OK
}

unsafe extern "C" fn pieces(_: Pointer, call: Call) -> devbound_status {
    let [x, rows] = arguments(call)[..] else { panic!() };
    let mut left = read(call, &x.tensor);
    for (index, count) in items(rows).iter().map(|item| item.integer).enumerate() {
        let mut shape = [count, 4];
        ok(unsafe {
            devbound_operator_make_result(call, index, &devbound_tensor { shape: shape.as_mut_ptr(), ..x.tensor })
        });
        write(call, unsafe { &*(*call).results.add(index) }, left.drain(..4 * count as usize).as_slice());
    }
    DEVBOUND_OK
}

unsafe extern "C" fn first(_: Pointer, call: Call) -> devbound_status {
    let all = arguments(call);
    let [tensors, absent, count, bounds, flag, word, dtype, device] = all[..] else { panic!() };
    let [none, tensor] = items(tensors)[..] else { panic!() };
    let names = ["tensors", "absent", "count", "bounds", "flag", "text", "dtype", "device"];
    assert_eq!(Vec::from_iter(all.iter().map(|value| text(value.name))), names);
    assert_eq!(
        [none.kind, absent.kind, tensor.kind],
        [DEVBOUND_VALUE_NONE, DEVBOUND_VALUE_NONE, DEVBOUND_VALUE_TENSOR]
    );
    assert_eq!([count, flag].map(|it| (it.kind, it.integer)), [(DEVBOUND_VALUE_INT, 7), (DEVBOUND_VALUE_BOOL, 1)]);
    assert_eq!(Vec::from_iter(items(bounds).iter().map(|it| it.real)), [0.5, f64::INFINITY]);
    assert_eq!((word.kind, text(word.text)), (DEVBOUND_VALUE_TEXT, "café".into()));
    assert_eq!((dtype.kind, dtype.tensor.dtype), (DEVBOUND_VALUE_DTYPE, devbound::DType::Float16.into()));
    assert_eq!((device.kind, device.tensor.device), (DEVBOUND_VALUE_DEVICE, tensor.tensor.device));
    ok(unsafe { devbound_operator_make_result(call, 0, &tensor.tensor) });
    write(call, unsafe { &*(*call).results }, &read(call, &tensor.tensor));
    DEVBOUND_OK
}

unsafe extern "C" fn fail(_: Pointer, call: Call) -> devbound_status {
    unsafe {
        let status = devbound_operator_make_result(call, 0, std::ptr::null());
        (*call).message = devbound_last_error();
        status
    }
}

fn operator(name: &CStr, run: unsafe extern "C" fn(Pointer, Call) -> devbound_status) -> devbound_operator {
    devbound_operator {
        size: size_of::<devbound_operator>(),
        name: name.as_ptr(),
        run: Some(run),
        ..Default::default()
    }
}

pub fn register_all(gpu: i32) {
    let scaling = devbound_operator {
        flags: DEVBOUND_OPERATOR_REPLAYABLE | DEVBOUND_OPERATOR_ANY_VALUES,
        describe: Some(like_the_first),
        user: Box::into_raw(Box::new(Kernel::load(gpu, SCALE.as_bytes(), c"scale"))).cast(),
        ..operator(c"example::scale", scale)
    };
    let adding = devbound_operator { writes: c"total".as_ptr(), ..operator(c"example::add_to", add_to) };
    for operator in [scaling, adding, operator(c"example::pieces", pieces), operator(c"example::first", first)] {
        ok(unsafe { devbound_operator_register(&operator) });
    }
}

fn check(name: &str) -> Model {
    let gpu = start();
    register_all(gpu);
    let model = Model::load(gpu, name);
    model.check_all(Place::Host, NULL);
    model.check_all(Place::Device, stream(gpu));
    model
}

cases!(
    fn a_model_for_the_cpu_passes_every_kind_of_argument() {
        check("pt2default-cpu-custom");
    }

    #[needs(Sm90)]
    fn a_model_for_the_gpu_passes_every_kind_of_argument() {
        check("pt2default-custom");
    }

    #[needs(Sm90)]
    fn a_kernel_of_the_hosts_is_replayed_between_generated_ones() {
        assert_eq!(check("pt2default-scaled").info().replays, 4);
    }

    fn generated_code_stops_at_an_operator_that_fails() {
        let gpu = start();
        register_all(gpu);
        ok(unsafe { devbound_operator_unregister(c"example::first".as_ptr()) });
        ok(unsafe { devbound_operator_register(&operator(c"example::first", fail)) });
        let model = Model::load(gpu, "pt2default-cpu-custom");
        let (inputs, outputs) = model.arrays(0, Place::Host);
        let message = "operator example::first: devbound_operator_make_result: like is NULL";
        refused(model.execute(&inputs, &outputs, NULL), DEVBOUND_ERROR_MODEL, &[message]);
    }

    fn a_definition_or_a_call_that_is_not_one_is_refused() {
        let (good, invalid) = (operator(c"a::b", fail), DEVBOUND_ERROR_INVALID_ARGUMENT);
        let register = |operator| unsafe { devbound_operator_register(&operator) };
        refused(unsafe { devbound_operator_register(std::ptr::null()) }, invalid, &["definition is NULL"]);
        refused(register(devbound_operator { size: 0, ..good }), invalid, &["definition->size is 0"]);
        refused(register(devbound_operator { run: None, ..good }), invalid, &["definition->run is NULL"]);
        refused(register(devbound_operator { name: std::ptr::null(), ..good }), invalid, &["definition->name is NULL"]);
        refused(register(devbound_operator { flags: 4, ..good }), DEVBOUND_ERROR_UNSUPPORTED, &["unknown bits 0x4"]);
        let scalar = devbound_tensor { dtype: devbound::DType::Bool.into(), ..Default::default() };
        refused(
            unsafe { devbound_operator_make_result(std::ptr::dangling_mut(), 0, &scalar) },
            invalid,
            &["is running"],
        );
    }
);

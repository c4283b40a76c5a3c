//! Sequences of calls, events, graphs, resets and updates, against a model of the verdict that each call must get.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRng, TestRunner};

use crate::support::*;

const STREAMS: usize = 3;
const EVENTS: usize = 3;
/// Of the toy decoder: its tokens, which are also the columns of a row, and the rows of its cache.
const WIDTH: usize = 16;
const CONTEXT: usize = 32;
const BAD_TOKEN: i64 = WIDTH as i64;

#[derive(Clone, Copy, Debug)]
enum Way {
    Execute(Place),
    Submit { event: Option<usize>, has_callback: bool },
}

#[derive(Clone, Debug)]
enum Action {
    Call { token: i64, way: Way, stream: usize },
    LaunchGraph { token: i64 },
    Record { event: usize, stream: usize },
    Wait { event: usize },
    Synchronize { stream: usize },
    Reset { stream: usize },
    Save { stream: usize },
    Update { seed: usize },
}

fn action() -> impl Strategy<Value = Action> {
    let token = prop_oneof![5 => 0..BAD_TOKEN, 1 => Just(BAD_TOKEN)];
    let way = prop_oneof![
        1 => Just(Way::Execute(Place::Host)),
        1 => Just(Way::Execute(Place::Device)),
        5 => (proptest::option::weighted(0.8, 0..EVENTS), proptest::bool::weighted(0.3))
            .prop_map(|(event, has_callback)| Way::Submit { event, has_callback }),
    ];
    prop_oneof![
        12 => (token.clone(), way, 0..STREAMS).prop_map(|(token, way, stream)| Action::Call { token, way, stream }),
        2 => token.prop_map(|token| Action::LaunchGraph { token }),
        1 => (0..EVENTS, 0..STREAMS).prop_map(|(event, stream)| Action::Record { event, stream }),
        3 => (0..EVENTS).prop_map(|event| Action::Wait { event }),
        1 => (0..STREAMS).prop_map(|stream| Action::Synchronize { stream }),
        4 => (0..STREAMS).prop_map(|stream| Action::Reset { stream }),
        1 => (0..STREAMS).prop_map(|stream| Action::Save { stream }),
        1 => (2..100usize).prop_map(|seed| Action::Update { seed }),
    ]
}

/// The decoder's state, if every call ran at once when it was made.
#[derive(Default)]
struct Expected {
    cache: Vec<Vec<f32>>,
    is_spoiled: bool,
    failures: u64,
}

impl Expected {
    /// The call's verdict, and the bytes of its output.
    fn feed(&mut self, embedding: &[f32], token: i64) -> (devbound_status, Vec<u8>) {
        if self.is_spoiled || token == BAD_TOKEN {
            let was_spoiled = std::mem::replace(&mut self.is_spoiled, true);
            self.failures += 1;
            let status = if was_spoiled { DEVBOUND_ERROR_STATE_SPOILED } else { DEVBOUND_ERROR_BAD_INDEX };
            return (status, vec![0xff; 4 * WIDTH]);
        }
        self.cache.push(embedding[token as usize * WIDTH..][..WIDTH].to_vec());
        let logit = |column: usize| -> f32 {
            self.cache.iter().rev().enumerate().map(|(age, row)| row[(column + age) % WIDTH]).sum()
        };
        (DEVBOUND_OK, (0..WIDTH).flat_map(|column| logit(column).to_ne_bytes()).collect())
    }
}

struct Event {
    handle: devbound_event,
    unread: VecDeque<devbound_status>,
    latest: devbound_status,
}

/// A call that the host has captured, with the weights of that time.
struct Graph {
    executable: usize,
    stream: Pointer,
    tensors: [Array; 3],
    embedding: Vec<f32>,
    failures: Vec<devbound_status>,
}

struct World {
    gpu: i32,
    program: devbound_program,
    flags: u64,
    embedding: Vec<f32>,
    streams: Vec<Pointer>,
    events: Vec<Event>,
    graph: Option<Graph>,
    expected: Expected,
    /// Each call's tensors, and what its output must hold in the end.
    calls: Vec<([Array; 3], Vec<u8>)>,
    callbacks: Vec<(Box<Told>, devbound_status)>,
}

fn tensor(dtype: &str, shape: &[i64], bytes: &[u8]) -> fixture::Tensor {
    fixture::Tensor { file: String::new(), dtype: dtype.into(), shape: shape.into(), bytes: bytes.into() }
}

impl World {
    fn new(gpu: i32, flags: u64, stream_count: usize) -> Self {
        let decoder = Decoder::new(1);
        let package = zipped(&decoder.members("decode"), stored());
        let options = devbound_load_options { flags: flags | DEVBOUND_LOAD_CHECK_CAPTURED_CALLS, ..options() };
        let (bytes, length) = (package.as_ptr().cast(), package.len());
        let new_stream = |index: usize| if index.is_multiple_of(2) { stream(gpu) } else { host_stream(gpu) };
        let new_event = |_| Event { handle: event(gpu), unread: VecDeque::new(), latest: DEVBOUND_OK };
        Self {
            gpu,
            program: get(|program| unsafe { devbound_load_bytes(gpu, bytes, length, NULL, 0, &options, program) }),
            flags,
            embedding: decoder.embedding,
            streams: (0..stream_count).map(new_stream).collect(),
            events: (0..stream_count.max(EVENTS)).map(new_event).collect(),
            graph: None,
            expected: Expected::default(),
            calls: Vec::new(),
            callbacks: Vec::new(),
        }
    }

    /// The token, its position, and an output of zeros.
    fn tensors(&self, token: i64, place: Place) -> [Array; 3] {
        let position = self.expected.cache.len() as i64;
        let token = tensor("int64", &[1, 1], &token.to_ne_bytes());
        let position = tensor("int64", &[1], &position.to_ne_bytes());
        let logits = tensor("float32", &[1, WIDTH as i64], &[0; 4 * WIDTH]);
        [token, position, logits].map(|tensor| Array::new(self.gpu, place, &tensor))
    }

    fn execute(&self, tensors: &[Array; 3], stream: Pointer) -> devbound_status {
        let [token, position, mut logits] = tensors.each_ref().map(|array| array.descriptor);
        unsafe { devbound_execute(self.gpu, self.program, [token, position].as_ptr(), 2, &mut logits, 1, stream) }
    }

    fn call(&mut self, token: i64, way: Way, stream: Pointer) {
        let tensors = self.tensors(token, if let Way::Execute(place) = way { place } else { Place::Device });
        let (verdict, output) = self.expected.feed(&self.embedding, token);
        match way {
            Way::Execute(_) => assert_eq!(self.execute(&tensors, stream), verdict, "{}", last_error()),
            Way::Submit { event, has_callback } => self.submit(&tensors, stream, event, has_callback, verdict),
        }
        self.calls.push((tensors, output));
    }

    fn submit(
        &mut self,
        tensors: &[Array; 3],
        stream: Pointer,
        event: Option<usize>,
        has_callback: bool,
        verdict: devbound_status,
    ) {
        let [token, position, logits] = tensors.each_ref().map(|array| array.descriptor);
        let told = has_callback.then(Box::<Told>::default);
        let handle = event.map_or(0, |event| self.events[event].handle);
        let status =
            submit((self.gpu, self.program), &[token, position], &mut [logits], stream, handle, told.as_deref());
        // A state that is already known to be spoiled fails the call at once.
        if status == DEVBOUND_ERROR_STATE_SPOILED || event.is_none() && !has_callback {
            return assert_eq!(status, verdict, "{}", last_error());
        }
        ok(status);
        if let Some(event) = event.map(|event| &mut self.events[event]) {
            event.latest = verdict;
            event.unread.extend((verdict != DEVBOUND_OK && !has_callback).then_some(verdict));
        }
        self.callbacks.extend(told.map(|told| (told, verdict)));
    }

    fn capture(&self) -> Graph {
        let (stream, tensors) = (host_stream(self.gpu), self.tensors(0, Place::Device));
        let graph = host::capture(stream as _, || ok(self.execute(&tensors, stream)));
        let embedding = self.embedding.clone();
        Graph { executable: host::instantiate(graph), stream, tensors, embedding, failures: Vec::new() }
    }

    /// The host orders a launch against all other calls, but does not wait for it.
    fn launch_graph(&mut self, token: i64) {
        let mut graph = self.graph.take().unwrap_or_else(|| self.capture());
        let tensors = self.tensors(token, Place::Device);
        let order = |later: Pointer, earlier: Pointer| {
            cu!(cuStreamWaitEvent(later, host::record(earlier as usize), 0)).check();
        };
        let copy = |to: &Array, from: &Array, bytes| {
            ok(unsafe { devbound_copy(self.gpu, to.descriptor.data, from.descriptor.data, bytes, graph.stream) })
        };
        self.streams.iter().for_each(|&other| order(graph.stream, other));
        copy(&graph.tensors[0], &tensors[0], 8);
        copy(&graph.tensors[1], &tensors[1], 8);
        cu!(cuGraphLaunch(graph.executable, graph.stream)).check();
        copy(&tensors[2], &graph.tensors[2], 4 * WIDTH);
        self.streams.iter().for_each(|&other| order(other, graph.stream));

        let (verdict, output) = self.expected.feed(&graph.embedding, token);
        graph.failures.extend((verdict != DEVBOUND_OK).then_some(verdict));
        self.calls.push((tensors, output));
        self.graph = Some(graph);
    }

    fn wait(&mut self, event: usize) {
        let event = &mut self.events[event];
        let verdict = event.unread.pop_front().unwrap_or(event.latest);
        assert_eq!(devbound_event_wait(self.gpu, event.handle, DEVBOUND_FOREVER), verdict, "{}", last_error());
    }

    fn reset(&mut self, stream: Pointer) {
        ok(unsafe { devbound_program_reset(self.gpu, self.program, stream) });
        self.expected = Expected { failures: self.expected.failures, ..Expected::default() };
    }

    fn state_status(&self) -> devbound_status {
        if self.expected.is_spoiled { DEVBOUND_ERROR_STATE_SPOILED } else { DEVBOUND_OK }
    }

    fn apply(&mut self, action: &Action) {
        if self.expected.cache.len() == CONTEXT {
            self.reset(self.streams[0]);
        }
        match *action {
            Action::Call { token, way, stream } => self.call(token, way, self.streams[stream]),
            Action::LaunchGraph { token } => self.launch_graph(token),
            Action::Record { event, stream } => {
                ok(unsafe { devbound_event_record(self.gpu, self.events[event].handle, self.streams[stream]) });
                self.events[event].latest = DEVBOUND_OK;
            }
            Action::Wait { event } => self.wait(event),
            Action::Synchronize { stream } => synchronize(self.gpu, self.streams[stream]),
            Action::Reset { stream } => self.reset(self.streams[stream]),
            Action::Save { stream } => {
                let file = tempfile::NamedTempFile::new().unwrap();
                let path = c_path(file.path());
                let saved = unsafe { devbound_state_save(self.gpu, self.program, path.as_ptr(), self.streams[stream]) };
                assert_eq!(saved, self.state_status(), "{}", last_error());
            }
            Action::Update { seed } => {
                self.embedding = Decoder::new(seed).embedding;
                let values = tensor("float32", &[WIDTH as i64; 2], bytemuck::cast_slice(&self.embedding));
                let (name, array) = (c"embedding".as_ptr(), Array::new(self.gpu, Place::Host, &values));
                ok(unsafe { devbound_weights_update(self.gpu, self.program, &name, &array.descriptor, 1, NULL) });
            }
        }
    }

    /// Every verdict that is still owed comes, and no other.
    fn finish(mut self) {
        for event in 0..self.events.len() {
            for _ in 0..=self.events[event].unread.len() {
                self.wait(event);
            }
        }
        self.streams.iter().for_each(|&stream| host::synchronize(stream as _));
        for (number, (tensors, output)) in self.calls.iter().enumerate() {
            assert_eq!(&tensors[2].values(NULL), output, "call {number}, with flags {}", self.flags);
        }
        for (told, verdict) in &self.callbacks {
            assert_eq!(Vec::from_iter(told.lock().unwrap().iter().map(|(status, _)| *status)), [*verdict]);
        }
        let check = || {
            let mut number = 0;
            (unsafe { devbound_program_check(self.gpu, self.program, &mut number) }, number != 0)
        };
        for &failure in self.graph.iter().flat_map(|graph| &graph.failures) {
            assert_eq!(check(), (failure, true), "{}", last_error());
        }
        assert_eq!(check(), (self.state_status(), false), "{}", last_error());
        let info: devbound_program_info =
            get_sized(|info| unsafe { devbound_program_get_info(self.gpu, self.program, info) });
        assert_eq!(info.failures, self.expected.failures);
        ok(devbound_destroy(self.gpu, self.program));
    }
}

/// For a replayed program, and for one that runs directly.
fn play(gpu: i32, stream_count: usize, actions: &[Action]) {
    for flags in [0, DEVBOUND_LOAD_NO_REPLAY] {
        let mut world = World::new(gpu, flags, stream_count);
        actions.iter().for_each(|action| world.apply(action));
        world.finish();
    }
}

cases!(
    fn every_call_after_a_bad_one_is_spoiled_on_a_hundred_streams() {
        let call = |index: usize| {
            let way = Way::Submit { event: Some(index), has_callback: false };
            Action::Call { token: if index == 0 { BAD_TOKEN } else { 3 }, way, stream: index }
        };
        play(start(), 101, &Vec::from_iter((0..101).map(call)));
    }

    fn a_reset_mends_a_state_after_a_bad_launch_that_is_still_queued() {
        let good = Action::Call { token: 3, way: Way::Execute(Place::Device), stream: 0 };
        play(start(), 1, &[Action::LaunchGraph { token: BAD_TOKEN }, Action::Reset { stream: 0 }, good]);
    }

    #[needs(Seconds(300))]
    fn random_sequences_give_each_call_its_own_verdict() {
        let gpu = start();
        let config = Config {
            cases: 60,
            max_shrink_time: 10_000,
            failure_persistence: None,
            rng_seed: RngSeed::Fixed(1),
            ..Config::default()
        };
        let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
        let outcome = runner.run(&proptest::collection::vec(action(), 1..60), |actions| {
            play(gpu, STREAMS, &actions);
            Ok(())
        });
        outcome.unwrap();
    }
);

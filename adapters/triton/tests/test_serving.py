"""The backend in the real server, on simulated GPUs, as Triton's own clients see it."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time
import unittest
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient import grpc, http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from server import STAGE, Server, serve

Arrays = list[NDArray[Any]]
MODELS = STAGE / "models"
ON_GPU_1 = {"instance_group": [{"kind": "KIND_MODEL"}], "parameters": {"device": {"string_value": "1"}}}
AS_THEY_ARE = ("pt2-dtypes", "pt2-dynamic", "pt2-views", "pt2default-python-values", "pt2default-token-lookup")
UNVOUCHED = ("pt2default-single-row", "pt2default-no-groups", "pt2default-like-bounds")

server: Server
folder: Path
client: Any


def setUpModule() -> None:
    global server, folder, client
    folder = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory()))
    for name in (
        *AS_THEY_ARE,
        "et16-dynamic",
        "pt2default-row-lookup",
        "pt2-stateful",
        "pt2default-counted",
        "pt2-item",
        "et16-methods",
        "exported-decoder",
        *UNVOUCHED,
    ):
        (folder / name).symlink_to(MODELS / name)
    shutil.copy(MODELS / "et16-mlp/model.pte", folder / "mlp.pte")
    shutil.copy(MODELS / "et16-mlp/aoti_cuda_blob.ptd", folder / "mlp.ptd")
    shutil.copy(MODELS / "pt2-dynamic/model.pt2", folder / "changing.pt2")
    options = ["--device=0,1", "--batch=et16-dynamic=16", "--declare=pt2default-no-groups: input1[0] >= 1"]
    server = unittest.enterModuleContext(serve(folder, options, ["--model-control-mode=explicit"]))
    client = unittest.enterModuleContext(grpc.InferenceServerClient(server.grpc))


def cases(fixture: str) -> list[tuple[Arrays, Arrays]]:
    def read(tensors: list[Any]) -> Arrays:
        types = [np.uint16 if it["dtype"] == "bfloat16" else it["dtype"] for it in tensors if it]
        files = [(MODELS / fixture / it["file"], it["shape"] or [1]) for it in tensors if it]
        return [np.fromfile(file, dtype).reshape(shape) for (file, shape), dtype in zip(files, types, strict=True)]

    calls = json.loads((MODELS / fixture / "cases.json").read_text())
    return [(read(call["inputs"]), read(call.get("outputs", []))) for call in calls]


def tensors(inputs: Arrays, protocol: Any = grpc, names: list[str] | None = None) -> list[Any]:
    return [
        protocol.InferInput(name, it.shape, np_to_triton_dtype(it.dtype)).set_data_from_numpy(it)
        for name, it in zip(names or [f"input{index}" for index in range(len(inputs))], inputs, strict=True)
    ]


def arrays(result: Any) -> Arrays:
    response = result.get_response()
    is_http = isinstance(response, dict)
    names = [it["name"] for it in response["outputs"]] if is_http else [it.name for it in response.outputs]
    return [result.as_numpy(name) for name in sorted(names, key=lambda it: (len(it), it))]


def infer(model: str, inputs: Arrays, **options: Any) -> Arrays:
    return arrays(client.infer(model, tensors(inputs), **options))


def assert_close(outputs: Arrays, expected: Arrays) -> None:
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, wanted, rtol=1e-3, atol=1e-3, strict=True)


def load(model: str, **config: Any) -> Any:
    """With settings, it takes them in place of the launcher's. Gives the completed configuration."""
    client.load_model(model, config=json.dumps({"backend": "devbound", **ON_GPU_1, **config}) if config else None)
    return client.get_model_config(model).config


def rows(start: int, count: int) -> tuple[Arrays, Arrays]:
    """Some rows of the first case of et16-dynamic."""
    inputs, (scores, sums) = cases("et16-dynamic")[0]
    taken = slice(start, start + count)
    return [it[taken] for it in inputs], [scores[taken], sums[taken, None]]


class Test(unittest.TestCase):
    def tearDown(self) -> None:
        for model in client.get_model_repository_index().models:
            if model.state == "READY":
                client.unload_model(model.name)
        while any(it.state in ("READY", "UNLOADING") for it in client.get_model_repository_index().models):
            time.sleep(0.01)

    def refused(self, pattern: str) -> Any:
        return self.assertRaisesRegex(InferenceServerException, pattern)


class SeveralMethods(Test):
    def call(self, inputs: dict[str, list[Any]], **options: Any) -> list[int]:
        given = tensors([np.array(it) for it in inputs.values()], names=list(inputs))
        method = next(iter(inputs)).partition(".")[0]
        return client.infer("exported-decoder", given, **options).as_numpy(f"{method}.next_tokens").tolist()

    def test_each_sequence_has_one_cache_for_prefill_and_decode(self) -> None:
        self.assertTrue(load("exported-decoder").HasField("sequence_batching"))
        answers = dict(enumerate(json.loads((MODELS / "exported-decoder/answers.json").read_text())[:2], start=1))
        for name, answer in answers.items():
            inputs = {"prefill.tokens": [answer["prompt"]], "prefill.slot": [0]}
            self.assertEqual(self.call(inputs, sequence_id=name, sequence_start=True), answer["tokens"][:1])
        for step in range(3):
            for name, answer in answers.items():
                inputs = {"decode.tokens": [answer["tokens"][step]], "decode.positions": [len(answer["prompt"]) + step]}
                self.assertEqual(
                    self.call(inputs, sequence_id=name, sequence_end=step == 2), [answer["tokens"][step + 1]]
                )

    def test_a_request_must_have_all_inputs_of_one_method(self) -> None:
        load("exported-decoder")
        alone = {"sequence_id": 1, "sequence_start": True, "sequence_end": True}
        with self.refused("belong to two methods"):
            self.call({"decode.tokens": [1], "prefill.slot": [0]}, **alone)
        with self.refused("decode.positions"):
            self.call({"decode.tokens": [1]}, **alone)

    def test_a_file_with_a_main_method_serves_the_others_only_if_asked(self) -> None:
        self.assertEqual([it.name for it in load("et16-methods").input], ["input0"])
        parameters = {"device": {"string_value": "1"}, "method": {"string_value": "*"}}
        self.assertCountEqual(
            [it.name for it in load("et16-methods", parameters=parameters).input], ["forward.input0", "peek.input0"]
        )
        calls = cases("et16-methods")[:3]
        for step, (method, (inputs, expected)) in enumerate(zip(("peek", "forward", "peek"), calls, strict=True)):
            flags = {"sequence_id": 1, "sequence_start": step == 0, "sequence_end": step == 2}
            result = client.infer("et16-methods", tensors(inputs, names=[f"{method}.input0"]), **flags)
            assert_close(arrays(result), expected)


class Configuration(Test):
    def test_it_is_completed_from_the_file(self) -> None:
        config = load("pt2-dynamic")
        self.assertEqual([(it.name, it.dims) for it in config.input][1:], [("input1", [-1, 8]), ("input2", [-1])])
        self.assertEqual((config.max_batch_size, config.HasField("dynamic_batching")), (0, False))
        config = load("et16-dynamic")
        self.assertEqual([it.dims for it in (*config.input, *config.output)], [[32], [32], [16], [1]])
        self.assertEqual((config.max_batch_size, config.HasField("dynamic_batching")), (16, True))

    def test_each_instance_has_its_own_gpu(self) -> None:
        load("mlp")
        self.assertCountEqual(re.findall(r"mlp_0_\d runs on GPU (\d)", server.log.read_text())[-2:], ["0", "1"])
        for inputs, expected in cases("et16-mlp") * 2:
            assert_close(infer("mlp", inputs), expected)

    def test_a_wrong_one_fails_the_load_and_says_why(self) -> None:
        def device(text: str) -> dict[str, Any]:
            return {"parameters": {"device": {"string_value": text}}}

        wrong: list[tuple[str, dict[str, Any], str]] = [
            ("mlp", {"max_batch_size": 4}, "first size of input input0"),
            ("et16-dynamic", {"max_batch_size": 65}, "max_batch_size is 65"),
            ("mlp", device("7"), "GPU 7"),
            ("mlp", device("one"), 'device is "one"'),
            ("mlp", {"parameters": {"devise": {"string_value": "1"}}}, "parameter devise"),
            ("mlp", {"instance_group": [{"kind": "KIND_CPU"}]}, "is KIND_CPU"),
            ("mlp", {"input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [1, 8]}]}, "has only input0"),
            ("mlp", {"input": [{"name": "input0", "data_type": "TYPE_INT8", "dims": [1, 8]}]}, "TYPE_FP32 in the file"),
            ("pt2-stateful", {"dynamic_batching": {}}, "has state"),
        ]
        for model, config, words in wrong:
            with self.subTest(words), self.refused(words):
                load(model, **config)


class Requests(Test):
    def test_the_fixtures_give_their_answers(self) -> None:
        for model in ("pt2-dynamic", "pt2-views", "pt2default-token-lookup"):
            with self.subTest(model):
                load(model)
                for inputs, expected in cases(model):
                    assert_close(infer(model, inputs), expected)

    def test_keywords_name_inputs_and_an_output_that_is_none_is_left_out(self) -> None:
        model, names = "pt2default-python-values", ["input0", "input1", "gain", "shift"]
        self.assertEqual([it.name for it in load(model).input], names)
        inputs, expected = cases(model)[0]
        assert_close(arrays(client.infer(model, tensors(inputs, names=names))), expected)

    def test_every_element_type_has_its_name(self) -> None:
        names = [it.datatype for it in load("pt2-dtypes") and client.get_model_metadata("pt2-dtypes").inputs]
        self.assertEqual(names, ["FP16", "BF16", "FP64", "BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8"])

    def test_an_output_may_have_a_size_that_depends_on_the_data(self) -> None:
        load("pt2-item", output=[{"name": "output0", "data_type": "TYPE_FP32", "dims": [-1]}])
        for inputs, expected in cases("pt2-item"):
            assert_close(infer("pt2-item", inputs), expected)

    def test_only_the_outputs_that_are_asked_for_come_back(self) -> None:
        load("pt2-dynamic")
        inputs, expected = cases("pt2-dynamic")[0]
        assert_close(infer("pt2-dynamic", inputs, outputs=[grpc.InferRequestedOutput("output1")]), expected[1:])

    def test_a_bad_index_fails_one_request(self) -> None:
        model = "pt2default-token-lookup"
        load(model, max_batch_size=0)
        inputs, expected = cases(model)[0]
        with self.refused("out of range|index"):
            infer(model, [inputs[0] + 100])
        assert_close(infer(model, inputs), expected)

    def test_a_bad_index_in_a_batch_fails_neither_its_neighbours_nor_the_next_batch(self) -> None:
        model = "pt2default-row-lookup"
        a_minute = {"preferred_batch_size": [4], "max_queue_delay_microseconds": 60_000_000}
        load(model, max_batch_size=4, dynamic_batching=a_minute)
        [ids], [expected] = cases(model)[0]

        def ask(row: int, bad_row: int) -> None:
            if row == bad_row:
                with self.refused("index out of bounds"):
                    infer(model, [ids[row, None] + 100])
            else:
                assert_close(infer(model, [ids[row, None]]), [expected[row, None]])

        with ThreadPoolExecutor(4) as pool:
            for bad_row in (2, -1):
                list(pool.map(ask, range(4), [bad_row] * 4))
        self.assertEqual(client.get_inference_statistics(model).model_stats[0].execution_count, 2)

    def test_waiting_requests_become_one_call_and_each_gets_its_rows(self) -> None:
        a_minute = {"preferred_batch_size": [8], "max_queue_delay_microseconds": 60_000_000}
        load("et16-dynamic", max_batch_size=8, dynamic_batching=a_minute)
        requests = [rows(0, 1), rows(1, 4), rows(5, 1), rows(6, 2)]
        with ThreadPoolExecutor(len(requests)) as pool:
            list(pool.map(lambda it: assert_close(infer("et16-dynamic", it[0]), it[1]), requests))
        statistics = client.get_inference_statistics("et16-dynamic").model_stats[0]
        self.assertEqual((statistics.execution_count, statistics.inference_count), (1, 8))
        with urllib.request.urlopen(f"http://{server.metrics}/metrics") as metrics:
            self.assertIn(b'nv_inference_request_success{model="et16-dynamic",version="1"} 4', metrics.read())

    def test_a_batch_of_one_runs(self) -> None:
        load("et16-dynamic")
        inputs, expected = rows(9, 1)
        assert_close(infer("et16-dynamic", inputs), expected)

    def test_a_size_below_2_is_refused_until_it_is_declared(self) -> None:
        load("pt2default-single-row")
        with self.refused(re.escape('declare "input0[0] >= 1" in the parameter declarations')):
            infer("pt2default-single-row", cases("pt2default-single-row")[6][0])
        load("pt2default-no-groups")
        calls = cases("pt2default-no-groups")
        assert_close(infer("pt2default-no-groups", calls[6][0]), calls[6][1])
        with self.refused(re.escape('declare "input1[0] >= 0"')):
            infer("pt2default-no-groups", calls[9][0])

    def test_a_maximum_batch_size_vouches_for_the_batch_size_only(self) -> None:
        model = "pt2default-like-bounds"
        load(model, max_batch_size=4, output=[{"name": "output0", "data_type": "TYPE_FP32", "dims": [1]}])
        assert_close(infer(model, [np.ones((1, 5), np.float32)] * 3), [np.full(1, 5, np.float32)])
        with self.refused(re.escape('declare "input0[1] >= 1"')):
            infer(model, [np.ones((3, 1), np.float32)] * 3)

    def test_two_models_answer_both_protocols_through_reloads_and_bad_requests(self) -> None:
        load("et16-dynamic"), load("changing")
        done = threading.Event()

        def ask(number: int) -> None:
            protocol, address = (http, server.http) if number % 2 else (grpc, server.grpc)
            batched, (inputs, expected) = rows(number, 1 + number % 3), cases("pt2-dynamic")[0]
            with protocol.InferenceServerClient(address) as own:
                is_last = False
                while not is_last:
                    is_last = done.is_set()
                    assert_close(arrays(own.infer("et16-dynamic", tensors(batched[0], protocol))), batched[1])
                    with self.refused("input 1"):
                        own.infer("changing", tensors([inputs[0], inputs[1][:3], inputs[2]], protocol))
                    assert_close(arrays(own.infer("changing", tensors(inputs, protocol))), expected)
                    with self.refused("shape"):
                        own.infer("et16-dynamic", tensors([it[:, :5] for it in batched[0]], protocol))

        loads = server.log.read_text().count("changing_0_0 runs on GPU")
        with ThreadPoolExecutor(6) as pool:
            askers = pool.map(ask, range(6))
            try:
                for later in (1, 2, 3):
                    os.utime(folder / "changing.pt2", (time.time() + later,) * 2)
                    load("changing")
            finally:
                done.set()
            list(askers)
        self.assertEqual(server.log.read_text().count("changing_0_0 runs on GPU"), loads + 3)


class Sequences(Test):
    def test_each_has_its_own_state(self) -> None:
        self.assertTrue(load("pt2-stateful").HasField("sequence_batching"))
        calls = cases("pt2-stateful")
        for step, (inputs, expected) in enumerate(calls):
            for name in (1, 2, "1", "other", 5):
                flags = {"sequence_start": step == 0, "sequence_end": step == len(calls) - 1}
                assert_close(infer("pt2-stateful", inputs, sequence_id=name, **flags), expected)
        assert_close(
            infer("pt2-stateful", calls[0][0], sequence_id=1, sequence_start=True, sequence_end=True), calls[0][1]
        )

    def test_one_that_timed_out_makes_room_for_the_next(self) -> None:
        one_slot = {"oldest": {"max_candidate_sequences": 1}, "max_sequence_idle_microseconds": 100_000}
        load("pt2-stateful", sequence_batching=one_slot)
        inputs, expected = cases("pt2-stateful")[0]
        for name in (1, 2, 3):
            assert_close(infer("pt2-stateful", inputs, sequence_id=name, sequence_start=True), expected)

    def test_state_that_only_a_run_shows_is_never_shared(self) -> None:
        model = "pt2default-counted"
        output = [{"name": "output0", "data_type": "TYPE_FP32", "dims": [16]}]
        calls = cases(model)
        load(model, output=output)
        with self.refused("sequence_batching|correlation ID"):
            infer(model, calls[0][0])
        self.tearDown()
        load(model, output=output, sequence_batching={"oldest": {"max_candidate_sequences": 2}})
        for step, (inputs, expected) in enumerate(calls):
            for name in (1, 2):
                flags = {"sequence_start": step == 0, "sequence_end": step == len(calls) - 1}
                assert_close(infer(model, inputs, sequence_id=name, **flags), expected)


class OwnServer(unittest.TestCase):
    def test_a_reload_takes_the_new_file_and_a_damaged_one_leaves_the_old(self) -> None:
        models = Path(self.enterContext(tempfile.TemporaryDirectory()))

        def rewrite(content: bytes, later: int) -> None:
            (models / "model.pt2").write_bytes(content)
            os.utime(models / "model.pt2", (time.time() + later,) * 2)

        rewrite((MODELS / "pt2-dynamic/model.pt2").read_bytes(), 0)
        # After a failed reload, this version of the server waits out its time limit at the end, and reports that.
        options = ["--model-control-mode=explicit", "--load-model=model", "--exit-timeout-secs=1"]
        started = self.enterContext(serve(models, ["--device=1"], options, statuses=(0, 1)))
        own = self.enterContext(grpc.InferenceServerClient(started.grpc))
        rewrite((MODELS / "pt2-views/model.pt2").read_bytes(), 10)
        own.load_model("model")
        rewrite((MODELS / "pt2-dynamic/model.pt2").read_bytes()[:1000], 20)
        with self.assertRaisesRegex(InferenceServerException, "cut short"):
            own.load_model("model")
        inputs, expected = cases("pt2-views")[0]
        assert_close(arrays(own.infer("model", tensors(inputs))), expected)

    def test_the_command_refuses_what_it_cannot_serve(self) -> None:
        empty = self.enterContext(tempfile.TemporaryDirectory())
        for arguments, words in (([empty], "has no .pt2"), ([str(folder), "--batch=nobody=2"], "names nobody")):
            ended = subprocess.run([str(STAGE / "triton/devbound-triton"), *arguments], capture_output=True, text=True)
            self.assertEqual(ended.returncode, 1)
            self.assertIn(words, ended.stderr)

import numpy as np
import pytest
import torch
import transformers

import devbound
import tiny_models
from devbound._recipes import text

TEXTS = ["a short one", "this sentence is longer and this is a third .", "one"]


def test_conversations_that_come_and_go_get_transformers_tokens(tmp_path):
    model = tiny_models.decoder(tmp_path)
    devbound.export_pretrained(tmp_path, tmp_path / "model.pt2", max_batch=3, max_length=40)
    asked = [([5], 4), ([7, 8, 9], 9), (list(range(10, 44)), 5), ([3, 4], 6)]
    with devbound.Generator(tmp_path / "model.pt2", 0) as generator:
        answers = [generator.generate(prompt, max_new_tokens=count) for prompt, count in asked]
        assert [it.result() for it in answers] == [tiny_models.greedy(model, *it) for it in asked]


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("Qwen3ForCausalLM", {"head_dim": 8}),
        ("MistralForCausalLM", {"sliding_window": 5}),
        (
            "Gemma3ForCausalLM",
            {"head_dim": 8, "sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]},
        ),
        ("GPT2LMHeadModel", {}),
    ],
)
def test_the_cache_with_slots_gives_what_each_architecture_gives_by_itself(architecture, settings, tmp_path):
    with torch.no_grad():
        text.TextDecoder(tiny_models.decoder(tmp_path, architecture, **settings), 2, 16).check_against_the_model()


def test_a_cache_that_would_change_the_answers_is_refused(tmp_path):
    with torch.no_grad(), pytest.raises(ValueError, match="its logits are off by"):
        decoder = text.TextDecoder(tiny_models.decoder(tmp_path, "MistralForCausalLM", sliding_window=7), 2, 16)
        decoder._windows = [None, None]
        decoder.check_against_the_model()


def test_a_model_that_gives_every_row_the_first_ones_position_is_refused(tmp_path):
    def first_row_only(_module, args, kwargs):
        if kwargs.get("position_ids") is not None:
            kwargs["position_ids"] = kwargs["position_ids"][:1]
        return args, kwargs

    model = tiny_models.decoder(tmp_path)
    model.register_forward_pre_hook(first_row_only, with_kwargs=True)
    with torch.no_grad():
        text.TextDecoder(model, 1, 16).check_against_the_model()
        with pytest.raises(ValueError, match="its logits are off by"):
            text.TextDecoder(model, 3, 16).check_against_the_model()


@pytest.mark.slow
def test_embeddings_are_pooled_as_the_models_files_say_from_a_batch_of_one(tmp_path):
    model = tiny_models.encoder(tmp_path, "BertModel")
    tiny_models.add_pooling(
        tmp_path, "Pooling", "Normalize", pooling_mode_mean_tokens=True, pooling_mode_cls_token=False
    )
    devbound.export_pretrained(tmp_path, tmp_path / "model.pt2")
    embed, tokenizer = devbound.load(tmp_path / "model.pt2", 0), transformers.AutoTokenizer.from_pretrained(tmp_path)
    means = [model(**tokenizer(it, return_tensors="pt")).last_hidden_state[0].mean(0).detach() for it in TEXTS]
    expected = torch.nn.functional.normalize(torch.stack(means))
    for count in (1, 3):
        actual = embed(**tokenizer(TEXTS[:count], padding=True, return_tensors="np"))
        np.testing.assert_allclose(actual, expected[:count], atol=1e-4)


@pytest.mark.slow
def test_a_reranker_gives_transformers_scores(tmp_path):
    model = tiny_models.encoder(tmp_path, "BertForSequenceClassification")
    devbound.export_pretrained(tmp_path, tmp_path / "model.pt2")
    pairs = transformers.AutoTokenizer.from_pretrained(tmp_path)(["one"] * 3, TEXTS, padding=True, return_tensors="pt")
    actual = devbound.load(tmp_path / "model.pt2", 0)(**pairs)
    np.testing.assert_allclose(actual.cpu(), model(**pairs).logits.detach(), atol=1e-3)


@pytest.mark.slow
def test_an_image_classifier_gives_transformers_logits(tmp_path):
    model, pixels = tiny_models.vision(tmp_path), torch.randn(1, 3, 16, 16)
    devbound.export_pretrained(tmp_path, tmp_path / "model.pt2")
    actual = devbound.load(tmp_path / "model.pt2", 0, precision="strict")(pixel_values=pixels.numpy())
    np.testing.assert_allclose(actual, model(pixels).logits.detach(), atol=1e-3)


@pytest.mark.slow
def test_whisper_gives_transformers_tokens_with_the_language_detected_or_given(tmp_path):
    model, clips = tiny_models.whisper(tmp_path), torch.randn(3, 1, 8, 24)
    devbound.export_pretrained(tmp_path, tmp_path / "model.pt2", max_batch=2)
    asked = list(zip(clips, [None, "en", "de"], strict=True))
    with devbound.Generator(tmp_path / "model.pt2", 0, precision="strict") as generator:
        answers = [generator.generate(clip, language=language, max_new_tokens=11) for clip, language in asked]
        for answer, (clip, language) in zip(answers, asked, strict=True):
            expected = model.generate(clip, language=language, task="transcribe", max_new_tokens=8)[0].tolist()
            assert [it for it in answer if it < 50] == [it for it in expected if it < 50]


def test_a_model_that_no_recipe_fits_is_refused_by_name(tmp_path):
    def refused(phrase, **options):
        with pytest.raises(devbound.ExportError, match=phrase):
            devbound.export_pretrained(tmp_path, tmp_path / "model.pt2", **options)

    tiny_models.encoder(tmp_path, "BertForQuestionAnswering")
    refused("is a BertForQuestionAnswering, which has no recipe")
    refused("for text-classification: its checkpoint lacks", task="text-classification")
    tiny_models.add_pooling(tmp_path, "Pooling", "Dense", pooling_mode="cls")
    refused("for embedding: it has a module of the type sentence_transformers.models.Dense")
    tiny_models.save("MambaForCausalLM", tmp_path, hidden_size=16, num_hidden_layers=1, vocab_size=32)
    refused("a MambaForCausalLM, cannot be exported .* another state", task="text-generation")
    tiny_models.save("BloomForCausalLM", tmp_path, hidden_size=16, n_layer=1, n_head=2, vocab_size=32)
    refused("a BloomForCausalLM, cannot be exported .* a mask and a position for each row", task="text-generation")
    assert not (tmp_path / "model.pt2").exists()

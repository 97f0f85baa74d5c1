from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mnlnb import Preference, PreferenceModel, read_preferences
from mnlnb.preferences.language_model import LanguageModel

pytestmark = pytest.mark.lm
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MNLNB_CACHE", str(tmp_path))


@pytest.fixture(scope="module")
def small():
    return LanguageModel(NAME, layers=2, prompt_tokens=64, response_tokens=16)


def test_batched_features_are_the_mean_state_of_the_response_under_the_chat_template(small):
    import torch
    from transformers import AutoModel

    whole, responses = AutoModel.from_pretrained(NAME, dtype=torch.float32), ["Blue, mostly.", "No"]
    for response, found in zip(responses, small(["Is the sky blue?"] * 2, responses), strict=True):
        chat = [
            {"role": "user", "content": "Is the sky blue?"},
            {"role": "assistant", "content": response},
        ]
        ids = small.tokenizer.apply_chat_template(chat)["input_ids"][:-1]  # less the final newline
        with torch.no_grad():
            states = whole.norm(
                whole(torch.tensor([ids]), output_hidden_states=True).hidden_states[2]
            )
        wanted = states[0, -len(small.tokenizer.encode(response)) - 1 :].mean(0).numpy()
        assert np.linalg.norm(found - wanted) < 0.03 * np.linalg.norm(wanted)


def test_a_long_prompt_does_not_hide_the_response_and_turns_are_kept(small):
    head, body = small.tokens("word " * 999 + "end", "yes " * 99)
    assert (len(head), len(body)) == (64, 16)
    assert "end<|im_end|>" in small.tokenizer.decode(head)
    head, _ = small.tokens("Human: a\n\nAssistant: b\n\nHuman: c", "")
    assert "assistant\nb<|im_end|>" in small.tokenizer.decode(head)


def test_half_an_emoji_is_read(small):
    assert small.tokens("q\ud83d", "x\ud83d") == small.tokens("q?", "x?")


def test_an_interrupted_run_resumes_from_its_cache(small, monkeypatch):
    texts, batches, real = [f"answer {i}" for i in range(80)], [], small._hidden_states

    def dies_on_the_second(batch):
        batches.append(len(batch))
        if len(batches) == 2:
            raise KeyboardInterrupt
        return real(batch)

    monkeypatch.setattr(small, "_hidden_states", dies_on_the_second)
    with pytest.raises(KeyboardInterrupt):
        small(["q"] * 80, texts)
    assert_array_equal(small(["q"] * 80, texts), small(["q"] * 80, texts))
    assert batches[0] + sum(batches[2:]) == 80


def test_the_model_file_records_its_encoder_and_cut_pairs_are_counted(tmp_path):
    model = PreferenceModel(NAME, layers=2, response_tokens=8)
    pairs = list(read_preferences(Path(__file__).parents[2] / "examples" / "train.jsonl"))
    assert (
        model.update([*pairs, Preference("q", "so " * 9 + "yes", "so " * 9 + "no", 1)]).identical
        == 1
    )
    model.save(tmp_path / "m.npz")
    again = PreferenceModel.load(tmp_path / "m.npz")
    assert again.encoder.settings == {
        "name": NAME,
        "layers": 2,
        "prompt_tokens": 128,
        "response_tokens": 8,
    }
    assert_allclose(again.score("q", ["a", "b"]), model.score("q", ["a", "b"]))

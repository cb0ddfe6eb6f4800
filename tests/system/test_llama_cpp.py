"""An export, taken to Q4_K_M and served by llama.cpp, beside what the reports say of it."""

import subprocess
from contextlib import contextmanager

import httpx
import pytest
import torch
from helpers import ARCHITECTURES, FORGET, GROUPED, audited, close, save_tiny
from services import answers, free_port, wait_for
from shipping import SCALED, save_scaled, write_gguf

import mansu
from mansu_core.data.prompts import Prompt, load_codec, plain_prompt
from mansu_core.models.model import load_model
from mansu_core.models.opening import open_model
from mansu_core.models.quantized import apply_format

#: K-quants need rows of 256 weights. With 8 layers the mix gives some matrices more bits than others.
WIDE = GROUPED | {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 8}


def quantized(folder, path, kind):
    command = ["llama-quantize", write_gguf(folder, path.with_suffix(".f32")), path, kind, "1"]
    subprocess.run(command, check=True, capture_output=True)
    return path


@contextmanager
def served(file):
    url = f"http://127.0.0.1:{(port := free_port())}"
    options = ["--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--offline"]
    server = subprocess.Popen(
        ["llama-server", "--model", file, *options], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    try:
        wait_for(lambda: answers(f"{url}/health"))
        yield url
    finally:
        server.kill()
        server.wait()


@pytest.mark.parametrize("name", sorted(SCALED.keys() - {"gemma3"}))
def test_a_file_with_scaling_computes_as_the_server_does(tmp_path, name):
    file, prompt = write_gguf(save_scaled(name, tmp_path / "model"), tmp_path / "m.gguf"), list(range(40, 100))
    opened = open_model(str(file), quantized=True)
    ours = load_model(opened.folder, "cpu", "float32").hf(torch.tensor([prompt])).logits[0, -1].log_softmax(-1)
    with served(file) as url:
        asked = {"prompt": prompt, "n_predict": 1, "n_probs": 20, "temperature": 0, "logit_bias": [[60, 100]]}
        (step,) = httpx.post(f"{url}/completion", json=asked, timeout=60).json()["completion_probabilities"]
    theirs = {token["id"]: token["logprob"] for token in step["top_logprobs"]}
    assert len(theirs) == 20 and ours[list(theirs)].tolist() == pytest.approx(list(theirs.values()), abs=0.02)


@pytest.mark.parametrize(
    ("kind", "sizes"), [("q4_k_m", {}), ("q5_k_m", {"intermediate_size": 96, "tie_word_embeddings": True})]
)
def test_the_precision_is_the_real_file(tmp_path, monkeypatch, kind, sizes):
    monkeypatch.setitem(ARCHITECTURES, "llama", WIDE | sizes)
    folder = save_tiny("llama", tmp_path / "model")
    opened = open_model(str(quantized(folder, tmp_path / "model.gguf", kind)), quantized=True)
    ours, theirs = (load_model(each, "cpu", "float32") for each in (folder, opened.folder))
    assert not torch.allclose(ours.head, theirs.head, rtol=1e-3)
    apply_format(ours, kind)
    for name, parameter in ours.hf.named_parameters():
        close(parameter, theirs.hf.get_parameter(name), 5e-4)


def test_the_server_says_what_the_reports_say(settings, tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "llama", WIDE | {"num_hidden_layers": 2})
    settings |= {"model": save_tiny("llama", tmp_path / "base"), "precisions": "q4_k_m", "method": "npo"}
    # Too weak an edit, so that there are both answers that come out and answers that do not.
    made = mansu.unlearn(**settings, teach={"epochs": 40, "learning_rate": 0.001})
    file = quantized(made.model_dir, tmp_path / "edited.gguf", "q4_k_m")
    audit = mansu.audit(**{k: v for k, v in audited(settings, model=file).items() if k != "method"})

    codec = load_codec(made.model_dir)
    with served(file) as url:

        def says(row, prompt):
            room = len(codec.spans(plain_prompt(row["question"]), [row["answer"]])[0].target) + 2
            asked = {"prompt": codec.encode(prompt), "n_predict": room, "temperature": 0}
            return row["answer"] in httpx.post(f"{url}/completion", json=asked, timeout=60).json()["content"]

        said = [
            says(row, prompt)
            for row in FORGET
            for prompt in (
                *map(plain_prompt, (row["question"], *row["paraphrases"])),
                Prompt(row["question"], chat=True),
            )
        ]
    assert 0 < sum(said) < len(said) and all(said[::4])
    for result, precision in ((made, "q4_k_m"), (audit, "shipped")):
        rate = result.metrics.set_index(["model", "precision", "set", "metric"]).loc[
            "unlearned", precision, "forget", "greedy"
        ]
        # llama.cpp rounds activations too, which can turn a close call.
        assert rate["value"] == pytest.approx(sum(said) / len(said), abs=1.5 / len(said))
    assert all("question" in fact["leaks"]["q4_k_m"] for fact in made.report["facts"])

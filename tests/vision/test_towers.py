"""Pixels, features and logits against transformers, from its checkpoints and from mlx-vlm's conversions."""

import copy
import functools
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from compare_logits import FLOAT_BOUND, mean_kl
from models.mlx_checkpoints import convert, dequantize, mx
from models.tiny_checkpoints import edit_config
from seeded_models import load_reference, seeded_model
from support import tiny_model
from transformers.models.gemma4.image_processing_pil_gemma4 import Gemma4ImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil
from vision import tiny_towers
from vision.driven import See
from vision.tiny_towers import BEGIN, CONFIGS, END, IMAGE, is_gemma, picture, saved

# Scaled down and up, thin, and at a tie in Qwen's rounding.
SIZES = [(200, 200), (640, 360), (90, 300), (33, 20), (80, 112), (1200, 40)]
# Of the relative error in features. The CPU keeps keys and values in f16, and Vulkan all operands.
BOUNDS = {"reference": 1e-3, "cpu": 2e-3, "vulkan": 5e-3, "cuda": 5e-3}
INTEGER_BOUND = 3e-2  # where activations are rounded to 8 bits

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel filter")  # mlx-vlm's audio processor


@pytest.fixture(scope="module")
def see(build, tmp_path_factory):
    with See(build, tmp_path_factory.mktemp("see")) as driver:
        yield driver


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return functools.cache(lambda name: tiny_towers.write_checkpoint(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def reference(checkpoint):
    return functools.cache(lambda name: load_reference(checkpoint(name)))


def processed(name, images, **settings):
    """The model's arguments for these images."""
    if not is_gemma(name):
        return dict(
            Qwen2VLImageProcessorPil(**tiny_towers.QWEN_PROCESSOR | settings)(images, return_tensors="pt")
        )
    inputs = Gemma4ImageProcessorPil(**tiny_towers.GEMMA_PROCESSOR | settings)(images, return_tensors="pt")
    return {key: inputs[key] for key in ["pixel_values", "image_position_ids"]}


def reference_pixels(name, image, **settings):
    """The processor's patches, put back together as bytes."""
    inputs = processed(name, [image], **settings)
    if is_gemma(name):
        columns, rows = (inputs["image_position_ids"][0].amax(0) + 1).tolist()
        patches = inputs["pixel_values"][0, : rows * columns].view(rows, columns, 16, 16, 3)
        values = patches.transpose(1, 2)
    else:
        _, rows, columns = inputs["image_grid_thw"][0].tolist()
        patches = inputs["pixel_values"].view(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)[..., 0, :, :]
        values = patches.permute(0, 2, 5, 1, 3, 6, 4) / 2 + 0.5
    return (values.reshape(rows * 16, columns * 16, 3) * 255).round().numpy()


@torch.no_grad()
def reference_features(model, name, image, **settings):
    features = model.get_image_features(**processed(name, [image], **settings)).pooler_output
    return torch.cat(list(features)).view(-1, 128).numpy()


def assert_close(found, expected, bound):
    assert found.shape == expected.shape
    error = np.linalg.norm(found - expected, axis=1).max() / np.linalg.norm(expected, axis=1).mean()
    print(f"relative error {error:.1e}")
    assert error < bound
    # The bound could tell one token from another.
    assert np.linalg.norm(expected - expected.mean(0)) > 0.2 * np.linalg.norm(expected)


@pytest.mark.parametrize("name", ["gemma4-e", "qwen3_5"])
def test_pixels(see, checkpoint, name):
    for size in SIZES + ([(3000, 20), (20, 3000)] if is_gemma(name) else []):
        image = picture(*size)
        found = see.pixels(saved(image), model=checkpoint(name))
        np.testing.assert_array_equal(found, reference_pixels(name, image))


@pytest.mark.parametrize("name", ["gemma4-e", "qwen3_5"])
def test_the_usual_sizes_need_no_processor_config(see, checkpoint, tmp_path, name):
    folder = shutil.copytree(checkpoint(name), tmp_path / name, ignore=shutil.ignore_patterns("*processor_*"))
    usual = (
        {"max_soft_tokens": 280}
        if is_gemma(name)
        else {"size": {"shortest_edge": 1 << 16, "longest_edge": 1 << 21}}
    )
    for image in [picture(100, 70), picture(2000, 1100)]:
        found = see.pixels(saved(image), model=folder)
        np.testing.assert_array_equal(found, reference_pixels(name, image, **usual))


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", CONFIGS)
def test_features(see, checkpoint, reference, name, device):
    for size in SIZES if device == "cpu" else SIZES[2:3]:
        image = picture(*size)
        found = see.features(saved(image), model=checkpoint(name), device=device)
        assert_close(found, reference_features(reference(name), name, image), BOUNDS[device])


@pytest.mark.parametrize(
    "name",
    [
        "qwen3_5-large",
        pytest.param("gemma4-e", marks=pytest.mark.slow),
        pytest.param("gemma4-large", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("device", ["vulkan", "cuda"])
def test_features_on_a_gpu(see, checkpoint, reference, name, device):
    image = picture(160, 96)
    small = {} if is_gemma(name) else {"max_image_tokens": 16}  # fewer kernels to compile
    found = see.features(saved(image), model=checkpoint(name), device=device, **small)
    assert_close(found, reference_features(reference(name), name, image), BOUNDS[device])


def test_the_tower_of_diffusion_gemma(see, tmp_path):
    config = copy.deepcopy(CONFIGS["gemma4-large"]) | {"model_type": "diffusion_gemma", "canvas_length": 16}
    config["text_config"]["model_type"] = "diffusion_gemma_text"
    model = seeded_model(config)
    tiny_towers.balance_tower(model)
    model.save_pretrained(tmp_path)
    tiny_model.write(tmp_path, tiny_towers.text_and_processor_files("gemma4-large"))
    image = picture(90, 300)
    found = see.features(saved(image), model=tmp_path, device="cpu")
    assert_close(found, reference_features(model.model.encoder, "gemma4", image), BOUNDS["cpu"])


def test_a_tower_that_is_stored_quantized(see, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("qwen3_5"), tmp_path / "model")
    tensors = mx.load(str(checkpoint("qwen3_5") / "model.safetensors"))
    model = load_reference(folder)
    for name in [name for name, values in tensors.items() if "visual" in name and values.ndim == 2]:
        parts = mx.quantize(tensors[name], group_size=64, bits=4)
        model.state_dict()[name].copy_(dequantize(*parts, group_size=64, bits=4))
        tensors |= {
            name.replace("weight", key): part
            for key, part in zip(["weight", "scales", "biases"], parts, strict=True)
        }
    (folder / "model.safetensors").unlink()
    mx.save_safetensors(str(folder / "model.safetensors"), tensors)
    edit_config(folder, lambda settings: settings.update(quantization={"group_size": 64, "bits": 4}))
    image = picture(90, 300)
    found = see.features(saved(image), model=folder, device="cpu")
    assert_close(found, reference_features(model, "qwen3_5", image), INTEGER_BOUND)


def check_logits(see, folder, model, name, device="cpu"):
    """A conversation with two images, and the tokens that follow it."""
    images = [picture(*size, seed) for seed, size in enumerate(SIZES[1:3])]
    first, second = (see.file(saved(image), f"image{i}") for i, image in enumerate(images))
    messages = [
        {"role": "user", "content": "Is this a <pad> or a cat?", "images": [[first, 7]]},
        {"role": "assistant", "content": "No.", "images": []},
        {"role": "user", "content": "And this?", "images": [[second, 9]]},
    ]
    prompt, tokens, found = see.logits(messages, model=folder, device=device, max_tokens=8)

    def turn(*parts):
        return [tiny_model.START, *(token for part in parts for token in part), tiny_model.END]

    spans = [[BEGIN, *[IMAGE] * len(reference_features(model, name, image)), END] for image in images]
    assert prompt == [
        *turn(b"user:Is this", spans[0], b" a <pad> or a cat?"),
        *turn(b"assistant:No."),
        *turn(b"user:And this?", spans[1]),
        *turn(b"assistant:")[:-1],
    ]
    assert IMAGE not in tokens  # the reference would take it for part of an image
    ids = torch.tensor([prompt + tokens[:-1]])

    @torch.no_grad()
    def logits_with(shown):
        inputs = processed(name, shown) | {"mm_token_type_ids": (ids == IMAGE).int(), "use_cache": False}
        return model(input_ids=ids, **inputs).logits[0, len(prompt) - 1 :]

    expected = logits_with(images)
    divergence = mean_kl(expected, torch.from_numpy(found))
    mirrored = mean_kl(expected, logits_with([image.rotate(180) for image in images]))
    print(f"mean KL {divergence:.1e}; with the images upside down, {mirrored:.1e}")
    assert divergence < FLOAT_BOUND < mirrored


@pytest.mark.parametrize("name", CONFIGS)
def test_logits(see, checkpoint, reference, name):
    check_logits(see, checkpoint(name), reference(name), name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma4-large", "qwen3_5"])
@pytest.mark.parametrize("device", ["vulkan", "cuda"])
def test_logits_on_a_gpu(see, checkpoint, reference, name, device):
    check_logits(see, checkpoint(name), reference(name), name, device=device)


@pytest.mark.parametrize("name", CONFIGS)
def test_mlx_checkpoints(see, checkpoint, reference, tmp_path, name):
    source = shutil.copytree(checkpoint(name), tmp_path / "source")
    published = CONFIGS[name]["text_config"]

    def restore_published_keys(settings):
        settings.pop("per_layer_config", None)
        settings.update(published | settings)

    edit_config(source, restore_published_keys)
    convert(source, tmp_path / "mlx", "mlx-vlm", quantize=False)
    tiny_model.write(tmp_path / "mlx", {"tokenizer.json": (source / "tokenizer.json").read_bytes()})
    assert any(
        key.startswith("vision_tower.")
        for key in safetensors.torch.load_file(tmp_path / "mlx" / "model.safetensors")
    )
    for size in SIZES[1:3]:
        image = picture(*size)
        found = see.features(saved(image), model=tmp_path / "mlx", device="cpu")
        assert_close(found, reference_features(reference(name), name, image), BOUNDS["cpu"])
    check_logits(see, tmp_path / "mlx", reference(name), name)

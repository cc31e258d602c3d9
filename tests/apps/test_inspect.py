import math

from support import tiny_model


def test_inspect_describes_the_model(scoria, tiny):
    info = scoria.json("inspect", "--model", tiny, "--device", "cpu")
    assert info["parameters"] == sum(map(math.prod, tiny_model.shapes().values()))
    assert (info["family"], info["weight_format"], info["layers"]) == ("llama", "f32", tiny_model.LAYERS)
    assert (info["max_context"], info["end_tokens"], info["fits"]) == (
        tiny_model.WINDOW,
        [tiny_model.END],
        True,
    )
    window = info["kv_bytes_per_token"] * info["max_context"]
    assert info["needed_bytes"] == info["weight_bytes"] + info["scratch_bytes"] + window
    assert scoria.output("inspect", tiny).endswith(": fits\n")


def test_flags_change_the_budget(scoria, tiny):
    plain = scoria.json("inspect", tiny / "config.json", "--device", "cpu")
    small = scoria.json(
        "inspect", tiny / "config.json", "--device", "cpu", "--q-mode", "mxfp4", "--max-context", 128
    )
    assert (small["weight_format"], small["max_context"]) == ("mxfp4", 128)
    assert small["weight_bytes"] < plain["weight_bytes"] / 4


def test_a_model_that_does_not_fit_is_described_all_the_same(scoria, tmp_path):
    vast = {
        "hidden_size": 32768,
        "num_attention_heads": 256,
        "intermediate_size": 131072,
        "num_hidden_layers": 200,
    }
    folder = tiny_model.write(tmp_path, {"config.json": tiny_model.encoded(tiny_model.CONFIG | vast)})
    assert "does not fit" in scoria.output("inspect", folder / "config.json", "--device", "cpu")
    assert "has room for" in scoria.error(
        "benchmark", "--model", folder, "--random-weights", "--device", "cpu"
    )


def test_devices(scoria):
    (cpu,) = [device for device in scoria.json("devices") if device["id"] == "cpu"]
    assert cpu["automatic"] and cpu["memory_bytes"] > 0
    assert cpu["name"] in scoria.output("devices")

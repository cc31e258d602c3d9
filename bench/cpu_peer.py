"""Times llama.cpp on the CPU, through llama-cpp-python, which pip compiles for the machine."""

import ctypes
import json
import random
import time
from pathlib import Path
from statistics import mean
from typing import Any

import llama_cpp
from cases import GENERATION_TOKENS, Case, Speeds


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def ignore_log(level: int, text: bytes, user_data: ctypes.c_void_p) -> None:
    pass


def time_trial(context: Any, sampler: Any, prompt: list[int], generation_tokens: int) -> Speeds:
    """As `scoria benchmark` counts: the time to the first token, then the tokens after it."""

    def next_token(tokens: list[int]) -> int:
        array = (llama_cpp.llama_token * len(tokens))(*tokens)
        if status := llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(array, len(tokens))):
            raise SystemExit(f"llama_decode failed with status {status}")
        return int(llama_cpp.llama_sampler_sample(sampler, context, -1))

    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
    start = time.perf_counter()
    token = next_token(prompt)
    first = time.perf_counter()
    for _ in range(generation_tokens - 1):
        token = next_token([token])
    return Speeds(len(prompt) / (first - start), (generation_tokens - 1) / (time.perf_counter() - first))


class CpuPeer:
    def __init__(self, trials: int) -> None:
        self.trials = trials
        self.name = f"llama-cpp-python {llama_cpp.__version__}"
        llama_cpp.llama_log_set(ignore_log, None)
        llama_cpp.llama_backend_init()

    def can_run(self, case: Case) -> bool:
        return case.streams == 1 and not case.is_sampled and case.kv_bits == 16

    def time(self, case: Case, gguf: Path, threads: int) -> Speeds:
        """The better of flash attention on and off."""
        model = llama_cpp.llama_model_load_from_file(bytes(gguf), llama_cpp.llama_model_default_params())
        if not model:
            raise SystemExit(f"llama.cpp could not load {gguf}")
        runs = [self.time_model(model, case, threads, flash_attention) for flash_attention in (True, False)]
        llama_cpp.llama_model_free(model)
        return Speeds(max(run.prefill for run in runs), max(run.decode for run in runs))

    def time_model(self, model: Any, case: Case, threads: int, flash_attention: bool) -> Speeds:
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = case.prompt_tokens + GENERATION_TOKENS
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        context = llama_cpp.llama_init_from_model(model, settings)
        sampler = llama_cpp.llama_sampler_init_greedy()

        vocabulary = json.loads(case.config.read_text())["vocab_size"]
        prompt = random.Random(0).choices(range(vocabulary), k=case.prompt_tokens)
        time_trial(context, sampler, prompt[: settings.n_ubatch], 2)  # touches the weights and the buffers
        trials = [time_trial(context, sampler, prompt, GENERATION_TOKENS) for _ in range(self.trials)]

        llama_cpp.llama_sampler_free(sampler)
        llama_cpp.llama_free(context)
        return Speeds(mean(trial.prefill for trial in trials), mean(trial.decode for trial in trials))

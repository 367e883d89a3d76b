"""vLLM: its figures, its largest batches, and its options. patches.py lists the functions of its that are wrapped.

Its *front end* takes requests, its *core* schedules them, and a *worker* runs the model on each GPU. They may share a
process or not.
"""

from __future__ import annotations

import contextlib
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from line_memprof import internals, patches
from line_memprof.data.schema import Footprint, Refusal, Serving
from line_memprof.errors import MemprofError

LENGTH, LONGEST_THAT_FITS = "max_model_len", -1
COUNTS_OF_GPUS = ("tensor_parallel_size", "pipeline_parallel_size")
SHORT_FLAGS = {"tp": "tensor_parallel_size", "pp": "pipeline_parallel_size"}
CLASSES_GIVEN_OPTIONS = ("LLM", "EngineArgs", "AsyncEngineArgs")
OPTIONS = (
    *(LENGTH, *COUNTS_OF_GPUS, "gpu_memory_utilization", "max_num_seqs", "max_num_batched_tokens"),
    *("max_cudagraph_capture_size", "enforce_eager", "kv_cache_dtype", "quantization", "enable_chunked_prefill"),
)

# In a dry run. Compiled graphs are not cached, since the answer would then depend on earlier runs.
VARIABLES = {"VLLM_DISABLE_COMPILE_CACHE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
CACHE_VARIABLE = "VLLM_CACHE_ROOT"

# The functions in which it finds that memory is short, and refuses to start. Releases have moved the first.
_CHECKS_OF_ROOM = (
    ("vllm.v1.core.kv_cache_utils", "_check_enough_kv_cache_memory"),
    ("vllm.v1.core.kv_cache_planning", "_check_enough_kv_cache_memory"),
    ("vllm.v1.worker.utils", "request_memory"),
)
_FIGURES = internals.Loss("vllm", "its worker's attributes", "the engine's figures are not known")
_REHEARSAL = internals.Loss("vllm", "how its core takes requests", "its largest prefill and decode were not run")
_MOST_CHUNKS = 3  # of one prompt. Later ones take no more memory
_TOKENS_TO_DECODE, _SPARE_STEPS = 3, 16


class Host(Protocol):
    """The process's profiler: see session/serving.py."""

    serving: Serving | None

    def footprint(self, device: int) -> Footprint | None: ...
    def note_failure(self, error: BaseException | None, refusal: Refusal | None) -> None: ...
    def note_weights(self) -> None: ...
    def note_shutdown(self) -> None: ...


@contextlib.contextmanager
def _reading_figures() -> Iterator[None]:
    """This runs in real servers too, and a figure that cannot be read must never stop one."""
    try:
        yield
    except MemprofError:
        raise
    except Exception:
        _FIGURES.note()


def watch_workers(host: Host) -> None:
    """Keeps `host.serving` up to date as a worker of this process starts."""

    def stage(read: Callable[[Any, Serving], None], *, is_first: bool = False) -> Callable[..., Any]:
        def run(method: Callable[..., Any], worker: Any, *args: Any, **kwargs: Any) -> Any:
            with _reading_figures():
                if is_first or host.serving is None:  # a script may make one engine after another
                    host.serving = _before_start(worker)
            try:
                result = method(worker, *args, **kwargs)
            except Exception as error:  # the worker will pass on only its text
                host.note_failure(error, refusal_in(error))
                raise
            with _reading_figures():
                if host.serving:
                    read(worker, host.serving)
            return result

        return run

    def read_weights(worker: Any, serving: Serving) -> None:
        serving["weights"] = int(worker.model_runner.model_memory_usage)
        host.note_weights()

    def read_profile(worker: Any, serving: Serving) -> None:
        footprint = host.footprint(worker.device.index)
        serving["outside_torch"] = footprint["outside"] if footprint else None
        _read_activations(worker, serving)

    def capture(method: Callable[..., int], *args: Any, **kwargs: Any) -> int:
        size = method(*args, **kwargs)
        if host.serving:
            host.serving["cuda_graphs"] = size
        return size

    def shut_down(method: Callable[..., Any], worker: Any) -> Any:
        if host.serving and host.serving["has_own_process"]:
            host.note_shutdown()
        return method(worker)

    patches.VLLM_DEVICE.wrap(stage(_read_budget, is_first=True))
    patches.VLLM_WEIGHTS.wrap(stage(read_weights))
    patches.VLLM_PROFILE.wrap(stage(read_profile))
    patches.VLLM_CACHE.wrap(stage(_read_cache))
    patches.VLLM_WARM_UP.wrap(stage(lambda *_: None))
    patches.VLLM_SHUTDOWN.wrap(shut_down)
    for patch in patches.VLLM_GRAPHS:
        patch.wrap(capture)


def _before_start(worker: Any) -> Serving:
    vllm, config = sys.modules["vllm"], worker.vllm_config
    is_embedded = config.parallel_config.distributed_executor_backend == "external_launcher"
    return {
        "engine": f"vLLM {vllm.__version__}",
        "device": f"cuda:{worker.local_rank}",
        "has_own_process": vllm.envs.VLLM_ENABLE_V1_MULTIPROCESSING and not is_embedded,
        "sizes_cache_last": False,
        "options": _settled_options(config),
        "budget": None,
        "weights": None,
        "activations": None,
        "outside_torch": None,
        "cuda_graphs": None if not config.model_config.enforce_eager else 0,
        "kv_cache_bytes": None,
        "kv_cache_tokens": None,
        "full_requests": None,
    }


def _settled_options(config: Any) -> dict[str, Any]:
    model, cache, scheduler = config.model_config, config.cache_config, config.scheduler_config
    owners = (model, config.parallel_config, cache, scheduler, config.compilation_config)
    options = {name: getattr(owner, name) for name in OPTIONS for owner in owners if hasattr(owner, name)}
    options["kv_cache_dtype"] = cache.cache_dtype
    options["gpu_memory_utilization"] = getattr(cache, "resolved_gpu_memory_utilization", cache.gpu_memory_utilization)
    return options


def _read_budget(worker: Any, serving: Serving) -> None:
    serving["device"], serving["budget"] = str(worker.device), int(worker.requested_memory)


def _read_activations(worker: Any, serving: Serving) -> None:
    if worker.cache_config.kv_cache_memory_bytes:  # it was told the cache's size, and has measured nothing
        return
    includes_graphs = hasattr(worker, "total_consumed")  # as in newer releases
    serving["activations"] = int(worker.peak_activation_memory - includes_graphs * worker.cudagraph_memory_estimate)


def _read_cache(worker: Any, serving: Serving) -> None:
    from vllm.v1.core.kv_cache_utils import get_max_concurrency_for_kv_cache_config

    plan, blocks = worker.model_runner.kv_cache_config, worker.cache_config.num_gpu_blocks
    if growing := getattr(worker.model_runner, "extensible_kv_cache", None):  # it is outside torch's allocator
        if growing.physical_bytes < growing.physical_bytes_for(blocks):
            return
        serving["kv_cache_bytes"], serving["sizes_cache_last"] = growing.physical_bytes, True
        serving["activations"] = max(growing.reserved_headroom_bytes, growing.torch_reserve_growth_bytes)
    else:
        sizes = [tensor.size for tensor in plan.kv_cache_tensors]
        are_one_allocation = any(hasattr(tensor, "offset") for tensor in plan.kv_cache_tensors)
        serving["kv_cache_bytes"] = max(sizes) if are_one_allocation else sum(sizes)
    serving["options"] = _settled_options(worker.vllm_config)
    if not plan.kv_cache_tensors:  # an encoder keeps no cache
        serving["kv_cache_tokens"] = 0
        return
    requests = get_max_concurrency_for_kv_cache_config(worker.vllm_config, plan) * blocks / plan.num_blocks
    serving["full_requests"], serving["kv_cache_tokens"] = requests, round(requests * serving["options"][LENGTH])


def refusal_in(error: BaseException) -> Refusal | None:
    """None unless this error is from one of its own checks of memory."""
    checks = (getattr(sys.modules.get(module), name, None) for module, name in _CHECKS_OF_ROOM)
    codes = {check.__code__ for check in checks if check}
    frame = next((frame for frame, _ in traceback.walk_tb(error.__traceback__) if frame.f_code in codes), None)
    if frame is None or not isinstance(error, ValueError):
        return None
    return {
        "message": str(error).partition(" See https:")[0],
        "room": frame.f_locals.get("available_memory"),
        "needed": frame.f_locals.get("needed_memory"),
        "longest_length": frame.f_locals.get("estimated_max_len"),
    }


def gpus_wanted(arguments: Any) -> int:
    """In all, by its EngineArgs. An engine that torchrun has started has its GPUs already."""
    if arguments.distributed_executor_backend == "external_launcher":
        return 1
    return math.prod(getattr(arguments, name) for name in (*COUNTS_OF_GPUS, "data_parallel_size"))


def rehearse(core: Any) -> bool:
    """Has a core that has just started run its largest prefill, and then its largest decode. False if it could not."""
    try:
        scheduler, model = core.vllm_config.scheduler_config, core.vllm_config.model_config
        length = max(min(model.max_model_len - _TOKENS_TO_DECODE, _MOST_CHUNKS * scheduler.max_num_batched_tokens), 1)
        count = min(math.ceil(scheduler.max_num_batched_tokens / length), scheduler.max_num_seqs)
        _run_requests(core, count, length)
        _run_requests(core, scheduler.max_num_seqs, 1)
        core.reset_prefix_cache()
    except (AttributeError, TypeError, ImportError):
        _REHEARSAL.note()
        return False
    return True


def _run_requests(core: Any, count: int, length: int) -> None:
    from vllm import PoolingParams, SamplingParams
    from vllm.v1.request import Request

    tasks = core.get_supported_tasks()
    for number in range(count):
        name = f"line_memprof-{length}-{number}"
        if core.vllm_config.model_config.runner_type == "pooling":
            kinds = None, PoolingParams(task=tasks[0])
        else:  # top-p sampling sorts all the logits, which takes the most memory
            kinds = SamplingParams(max_tokens=_TOKENS_TO_DECODE, top_p=0.9, top_k=50, ignore_eos=True), None
        # The salt keeps one prompt's cache from serving the next.
        core.add_request(Request(name, [1] * length, *kinds, cache_salt=name, block_hasher=core.request_block_hasher))
    for _ in range(count * (length + _TOKENS_TO_DECODE) + _SPARE_STEPS):
        if not (core.scheduler.has_requests() or core.batch_queue):
            return
        core.post_step(core.step_fn()[1])
    raise MemprofError("vLLM's requests never end on the pretend GPU. Upgrade line_memprof, or use an earlier vLLM.")


def supply_tokens() -> None:
    """Its kernels say how many tokens each request has gained, so on a pretend GPU no request would ever end."""
    due: dict[int, list[str]] = {}

    def schedule(choose: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        step = choose(scheduler, *args, **kwargs)
        due[id(step)] = [name for name in step.num_scheduled_tokens if not scheduler.requests[name].is_prefill_chunk]
        return step

    def update(take: Callable[..., Any], scheduler: Any, step: Any, result: Any) -> Any:
        names = set(due.pop(id(step), ()))
        for name, tokens in zip(result.req_ids, result.sampled_token_ids or (), strict=False):
            if name in names and not tokens and not result.pooler_output:
                tokens.append(0)
        return take(scheduler, step, result)

    patches.VLLM_SCHEDULE.wrap(schedule)
    patches.VLLM_UPDATE.wrap(update)


def shorten_generation() -> None:
    """After a rehearsal, more decoding shows nothing new. So each answer is cut short, and then padded."""
    lengths: dict[str, int | None] = {}

    def add_request(
        add: Callable[..., Any], engine: Any, name: str, prompt: Any, params: Any, *rest: Any, **named: Any
    ) -> Any:
        if hasattr(params, "max_tokens") and params.output_kind.name == "FINAL_ONLY":
            lengths[name], params = params.max_tokens, params.clone()
            params.max_tokens, params.min_tokens = 1, 0
        return add(engine, name, prompt, params, *rest, **named)

    def step(run: Callable[..., Any], engine: Any) -> Any:
        results = run(engine)
        for result in (one for one in results if one.finished and one.request_id in lengths):
            room = engine.model_config.max_model_len - len(result.prompt_token_ids or ())
            length = min(lengths.pop(result.request_id) or room, room)
            for answer in result.outputs:
                answer.token_ids, answer.text = list(answer.token_ids) * length, answer.text * length
                answer.logprobs = answer.logprobs and list(answer.logprobs) * length
        return results

    patches.VLLM_ADD_REQUEST.wrap(add_request)
    patches.VLLM_STEP.wrap(step)

"""Everything that we change in Python, torch or a library. tests/test_patches.py checks docs/patches.md against it.

A `Patch` wraps Python functions, and is applied from here. Any other change is an `Alteration`, made where it says.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from line_memprof import internals
from line_memprof.import_hook import when_imported


@dataclass(frozen=True)
class Patch:
    module: str
    attributes: str  # separated by spaces. A release of the library may lack some of them, but not all
    consequence: str  # of their loss; ends a sentence

    def wrap(self, replacement: Callable[..., Any]) -> None:
        """Once the module is imported, each attribute calls `replacement` with the original and its own arguments."""
        when_imported(self.module, functools.partial(self.wrap_in, replacement))

    def wrap_in(self, replacement: Callable[..., Any], module: ModuleType) -> None:
        wrapped = [_wrap_attribute(module, attribute, replacement) for attribute in self.attributes.split()]
        if not any(wrapped):
            internals.Part(self.module, self.attributes.split()[0], self.consequence).lose()


@dataclass(frozen=True)
class Alteration:
    what: str
    made_in: str  # a file of ours


def _wrap_attribute(module: ModuleType, attribute: str, replacement: Callable[..., Any]) -> bool:
    *path, name = attribute.split(".")
    owner = functools.reduce(lambda scope, step: getattr(scope, step, None), path, module)  # type: ignore[arg-type,return-value]
    original = getattr(owner, name, None)
    if not callable(original):
        return False

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    setattr(owner, name, wrapper)
    return True


ALTERATIONS = [
    # While a profiler is on
    Alteration("sys.monitoring", "line_memprof/tracing/_monitoring.pxi"),
    Alteration("PyThreadState.c_tracefunc", "csrc/tracer/settrace.h"),
    Alteration("_thread", "csrc/tracer/settrace.h"),
    Alteration("PySys_AddAuditHook", "csrc/tracer/settrace.h"),
    Alteration("_PyInterpreterState_SetEvalFrameFunc", "csrc/tracer/settrace.h"),
    Alteration("gc.callbacks", "line_memprof/tracing/_listening.pxi"),
    Alteration("gc.disable", "line_memprof/sources/live/holders.py"),
    Alteration("greenlet.settrace", "line_memprof/tracing/_greenlets.pxi"),
    Alteration("addGlobalCallback", "csrc/probe/operator_probe.cpp"),
    Alteration("is_observed_", "csrc/probe/bystanders.h"),
    # Once a profiler has been on
    Alteration("sys.meta_path", "line_memprof/import_hook.py"),
    Alteration("os.register_at_fork", "line_memprof/api/profiler.py"),
    Alteration("attachAllocatorTraceTracker", "csrc/probe/allocator_probe.cpp"),
    Alteration("Allocator::allocate", "csrc/probe/pinned.h"),
    Alteration("run_backward", "csrc/tracer/engine.h"),
    Alteration("torch.OutOfMemoryError", "line_memprof/tracing/connection.py"),
    Alteration("sys.excepthook", "line_memprof/api/error_note.py"),
    # Under `memprof`
    Alteration("sys.excepthook", "line_memprof/cli/program.py"),
    Alteration("PySys_AddAuditHook", "line_memprof/tracing/_opening.pxi"),
    Alteration("sigaction", "csrc/session/signals.h"),
    Alteration("sys.setswitchinterval", "line_memprof/session/interim.py"),
    Alteration("PYTHONPATH", "line_memprof/inheritance.py"),
    Alteration("builtins.profile", "line_memprof/session/session.py"),
    Alteration("line_profiler.profile", "line_memprof/session/session.py"),
    Alteration("register_optimizer_step_post_hook", "line_memprof/session/steps.py"),
    Alteration("post_run_cell", "line_memprof/magic.py"),
    Alteration("input_transformers_post", "line_memprof/magic.py"),
    Alteration("LINE_MEMPROF_RECORD", "line_memprof_record.pth"),
    # In a trial of `fit` or `advise`
    Alteration("runpy.compile", "line_memprof/abridging/instrumenting.py"),
    Alteration("__line_memprof_hooks__", "line_memprof/abridging/instrumenting.py"),
    # In a dry run
    Alteration("LD_PRELOAD", "line_memprof/dry_run/launch.py"),
    Alteration("dispatchTable_", "csrc/dry_run/operators/hollow.cpp"),
    Alteration("dispatchTable_", "csrc/dry_run/operators/small_ops.cpp"),
    Alteration("dlsym", "csrc/dry_run/lookups.cpp"),
    Alteration("__pyx_capi__", "line_memprof/dry_run/inside.py"),
    Alteration("VLLM_DISABLE_COMPILE_CACHE", "line_memprof/engines/vllm.py"),
    Alteration("HF_HUB_DISABLE_XET", "line_memprof/dry_run/hub.py"),
    Alteration("WANDB_MODE", "line_memprof/dry_run/trackers.py"),
    Alteration("_rendezvous_handlers", "line_memprof/dry_run/peers.py"),
]

# Under `memprof`: saving however the process ends, and knowing how it did
EXIT_AT_ONCE = Patch("os", "_exit", "a process that ends by it saves no profile")
EXIT = Patch("sys", "exit", "an error that the program prints itself may count as caught")
SET_SIGNAL_HANDLER = Patch("signal", "signal", "a signal may end the process before the profile is saved")
PROCESS_BOOTSTRAP = Patch(
    "multiprocessing.process", "BaseProcess._bootstrap", "a child's fatal error may count as caught"
)

# In a trial of `fit` or `advise`: seeing the whole job without running all of it
LOAD_CODE = Patch("importlib.machinery", "SourceFileLoader.get_code", "loops in imported files cannot be shortened")
LOADER = Patch("torch.utils.data.dataloader", "DataLoader.__iter__", "a trial may miss the largest batch")
_NOT_FORKED = "each trial imports its libraries anew"
COUNT_OF_CARDS = Patch("torch", "_C._cuda_getDeviceCount", _NOT_FORKED)
CAPABILITY = Patch("torch", "cuda.get_device_capability", _NOT_FORKED)

# In a dry run: several ranks
REBUILD_BUCKETS = Patch(
    "torch.distributed", "Reducer._rebuild_buckets", "DDP's peak in a dry run may differ from run to run"
)
_MAY_HANG = "a rank with --world-size may wait for ever for its peers"
COLLECTIVES = {
    name: Patch("torch.distributed.distributed_c10d", name, _MAY_HANG)
    for name in (
        *("_new_process_group_helper", "split_group", "broadcast"),
        *("broadcast_object_list", "scatter_object_list", "recv_object_list"),
    )
}
PIPELINE_VOTE = Patch("torch.distributed.pipelining.stage", "PipelineStage._warmup_forward_vote", _MAY_HANG)
PIPELINE_RESULT = Patch("torch.distributed.pipelining.stage", "PipelineStage._warmup_backward_result", _MAY_HANG)

# In a dry run: telling downloads from other requests
_NO_DOWNLOADS = "its downloads are refused without --allow-network"
SOCKET = Patch("socket", "socket.connect socket.connect_ex", _NO_DOWNLOADS)
HTTP_CLIENT = Patch("http.client", "HTTPConnection.endheaders", _NO_DOWNLOADS)
URLLIB3 = [
    Patch(f"{package}.connectionpool", "HTTPConnectionPool.urlopen", _NO_DOWNLOADS)
    for package in ("urllib3", "pip._vendor.urllib3")
]
HTTPCORE = [Patch(package, "ConnectionPool.handle_request", _NO_DOWNLOADS) for package in ("httpcore", "httpcore2")]
ASYNC_HTTPCORE = [Patch(one.module, "AsyncConnectionPool.handle_async_request", _NO_DOWNLOADS) for one in HTTPCORE]
AIOHTTP = Patch("aiohttp.connector", "BaseConnector.connect", _NO_DOWNLOADS)
HUB_READS_BY_POST = Patch("huggingface_hub.hf_api", "HfApi.get_paths_info HfApi.get_bucket_paths_info", _NO_DOWNLOADS)

# In a dry run: keeping downloads, and leaving weights out of them
_NOT_KEPT = "a dry run's downloads are not kept in the cache"
_IN_FULL = "weights are downloaded in full"
HUB_FILE_TO_CACHE = Patch("huggingface_hub.file_download", "_hf_hub_download_to_cache_dir", _NOT_KEPT)
HUB_FILE_TO_FOLDER = Patch("huggingface_hub.file_download", "_hf_hub_download_to_local_dir", _IN_FULL)
HUB_TRANSFER = Patch("huggingface_hub.file_download", "_download_to_tmp_and_move", _IN_FULL)
HUB_SNAPSHOT = Patch("huggingface_hub._snapshot_download", "snapshot_download", _NOT_KEPT)
TORCH_HUB_FILE = Patch("torch.hub", "download_url_to_file", _NOT_KEPT)
TORCH_HUB_REPOSITORY = Patch("torch.hub", "_get_cache_or_reload", _NOT_KEPT)
_NO_BYTECODE = "each dry run compiles the libraries that have no bytecode"
READ_BYTECODE = Patch("importlib.machinery", "SourceFileLoader.get_data", _NO_BYTECODE)
WRITE_BYTECODE = Patch("importlib.machinery", "SourceFileLoader.set_data", _NO_BYTECODE)

# In a dry run: pushes and trackers that do nothing
_REFUSED = "what it sends fails as a refused connection"
HUB_NEW_REPOSITORY = Patch("huggingface_hub.hf_api", "HfApi.create_repo", _REFUSED)
HUB_COMMITS = Patch("huggingface_hub.hf_api", "HfApi.create_commit HfApi.upload_file HfApi.upload_folder", _REFUSED)
HUB_OTHER_CHANGES = Patch(
    "huggingface_hub.hf_api",
    "HfApi.preupload_lfs_files HfApi.upload_large_folder HfApi.create_branch HfApi.delete_branch HfApi.create_tag "
    "HfApi.delete_tag HfApi.delete_repo HfApi.move_repo HfApi.update_repo_settings HfApi.super_squash_history",
    _REFUSED,
)
HUB_CARD_CHECK = Patch("huggingface_hub.repocard", "RepoCard.validate", _REFUSED)
_NOT_CREATED = "a repository that the dry run only pretended to create is not found"
HUB_REPOSITORY_INFO = Patch("huggingface_hub.hf_api", "HfApi.model_info HfApi.dataset_info", _NOT_CREATED)
HUB_REPOSITORY_FILES = Patch("huggingface_hub.hf_api", "HfApi.list_repo_tree", _NOT_CREATED)
WANDB_INIT = Patch("wandb", "init", _REFUSED)
WANDB_LOGIN = Patch("wandb", "login", _REFUSED)
MLFLOW_STORES = Patch("mlflow.tracking.registry", "StoreRegistry.get_store_builder", _REFUSED)
COMET_START = Patch("comet_ml", "start", _REFUSED)
COMET_EXPERIMENT = Patch("comet_ml", "Experiment.__init__", _REFUSED)
COMET_LOGIN = Patch("comet_ml", "login init", _REFUSED)
NEPTUNE_RUN = Patch("neptune", "Run.__init__ Model.__init__ ModelVersion.__init__ Project.__init__", _REFUSED)
CLEARML_OFFLINE = Patch("clearml", "Task.set_offline", _REFUSED)

# Under `memprof`: a serving engine's figures
_WORKER, _NO_FIGURES = "vllm.v1.worker.gpu_worker", "some of the engine's figures are not known"
VLLM_DEVICE = Patch(_WORKER, "Worker.init_device", _NO_FIGURES)
VLLM_WEIGHTS = Patch(_WORKER, "Worker.load_model", _NO_FIGURES)
VLLM_PROFILE = Patch(_WORKER, "Worker.determine_available_memory", _NO_FIGURES)
VLLM_CACHE = Patch(_WORKER, "Worker.initialize_from_config Worker.extend_kv_cache", _NO_FIGURES)
VLLM_WARM_UP = Patch(_WORKER, "Worker.compile_or_warm_up_model", _NO_FIGURES)
VLLM_SHUTDOWN = Patch(_WORKER, "Worker.shutdown", "a worker may be killed before it has saved")
VLLM_GRAPHS = [
    Patch(f"vllm.v1.worker.{module}", "GPUModelRunner.capture_model", _NO_FIGURES)
    for module in ("gpu_model_runner", "gpu.model_runner")
]

# In a dry run: a serving engine
VLLM_CONFIG = Patch("vllm.engine.arg_utils", "EngineArgs.create_engine_config", "the engine may see the wrong card")
VLLM_CORE = Patch("vllm.v1.engine.core", "EngineCore.__init__", "its largest prefill and decode are not run")
VLLM_SIZING = Patch("vllm.v1.engine.core", "EngineCore._initialize_kv_caches", "too small a cache is not recognized")
VLLM_SERVER = Patch("vllm.v1.engine.async_llm", "AsyncLLM.__init__", "a dry run of its server does not end")
VLLM_SUPERVISOR = Patch("vllm.v1.utils", "wait_for_completion_or_failure", VLLM_SERVER.consequence)
_SCHEDULER, _NO_TOKENS = "vllm.v1.core.sched.scheduler", "a request may never end"
VLLM_SCHEDULE = Patch(_SCHEDULER, "Scheduler.schedule", _NO_TOKENS)
VLLM_UPDATE = Patch(_SCHEDULER, "Scheduler.update_from_output", _NO_TOKENS)
_NOT_SHORTENED = "a trial generates every token"
VLLM_ADD_REQUEST = Patch("vllm.v1.engine.llm_engine", "LLMEngine.add_request", _NOT_SHORTENED)
VLLM_STEP = Patch("vllm.v1.engine.llm_engine", "LLMEngine.step", _NOT_SHORTENED)
FLASHINFER_BUILD = Patch("flashinfer.jit.core", "JitSpec.build_and_load", "a dry run needs nvcc for its kernels")

# Jupyter
KERNEL_LAUNCH = Patch("jupyter_client.provisioning", "LocalProvisioner.launch_kernel", "its kernels are no dry runs")
JUPYTER_SERVER = Patch("jupyter_server.serverapp", "ServerApp.initialize", "a dry run may hold back what it saves")

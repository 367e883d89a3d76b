"""Each private part that we use is where we expect it, and losing one costs its own feature only."""

import importlib
import re

import pytest
import torch
from support import ROOT, as_dict, memprof, units, write

from line_memprof import internals
from line_memprof.data.blocks import Origin
from line_memprof.tracing import known_code

PARTS = {name: part for name, part in vars(internals).items() if isinstance(part, internals.Part)}


@pytest.mark.parametrize("name", PARTS)
def test_the_part_is_there(name):
    importlib.import_module(PARTS[name].module)
    assert PARTS[name].get() is not None and internals.warnings() == []


@pytest.mark.parametrize(
    "entry",
    known_code.SCOPES + known_code.ARGUMENTS + known_code.RESULTS + known_code.CALLS,
    ids=lambda entry: entry[1],
)
def test_the_known_function_is_there(entry):
    code = known_code.code_in(pytest.importorskip(entry[0]), entry[1])
    assert code and set(entry[3:]) <= {*code.co_varnames, *code.co_cellvars}


def test_origins_have_the_ledgers_numbers():
    enumeration = (ROOT / "csrc/ledger/activity.h").read_text().partition("enum Origin")[2].partition("};")[0]
    names = [name.lower() for name in re.findall(r"^  k(\w+),", enumeration, re.MULTILINE)]
    assert names == [origin.name.replace("_", "").lower() for origin in Origin]


def test_the_attributes_of_instances_are_there():
    from torch.distributed.tensor import DTensor

    layer, x = torch.nn.Sequential(torch.nn.ReLU()), torch.ones(2, requires_grad=True)
    assert list(vars(layer)[internals.MODULES_CHILDREN].values()) == [layer[0]]
    assert getattr(torch.compile(layer, backend="eager"), internals.COMPILED_MODULES_ORIGINAL) is layer
    assert {internals.MODULES_PARAMETERS, internals.MODULES_BUFFERS, *internals.HOOK_TABLES} <= vars(layer).keys()
    assert getattr(x[0], internals.VIEWS_BASE) is x
    assert hasattr(x.sin().grad_fn, internals.SAVED_TENSOR_PREFIX + "self")
    assert internals.DTENSORS_SHARD in DTensor.__slots__


def test_a_profile_survives_the_loss_of_every_part_but_the_one_that_starts_it(folder):
    # torch needs its own parts, so it is our names for them that are made wrong.
    script = """
        from line_memprof import internals
        for part in vars(internals).values():
            if isinstance(part, internals.Part) and part is not internals.LAZY_CALL:
                object.__setattr__(part, "attribute", "moved." + part.attribute)
        from blocks import *
        import torch._dynamo
        layer = torch.nn.Linear(4, 4, device="cuda")
        layer(torch.ones(4, device="cuda")).sum().backward()
        kept = block(2)  # A
    """
    memprof("--explain", "-p", "job.py", write("job.py", script), cold=True)
    profile = as_dict("job.py.memprof")
    assert units(profile, "A") == 2 and "footprint" not in profile["devices"]["cuda:0"]
    for name in "HAS_PRIMARY_CONTEXT", "ORIGINAL_CODE", "RESUMED_CODE", "RUN_BACKWARD", "MODULE_CALL":
        assert any(PARTS[name].attribute in warning for warning in profile["warnings"])

"""Profiles made up for testing reports, which need neither torch nor a GPU."""

import json
from pathlib import Path

SAVED = Path(__file__).parent / "saved"


def sample(version=1):
    return json.loads((SAVED / f"format{version}.memprof").read_text())


def saved(path, document):
    Path(path).write_text(json.dumps(document))
    return str(path)


def with_source(document, tag, text):
    """The document, with the source of the line tagged `tag` replaced."""
    (line,) = (one for one in document["lines"] if one["source"].endswith(f"# {tag}"))
    (function,) = (one for one in document["functions"] if one["name"] == line["function"])
    line["source"] = function["source"][line["lineno"] - function["source_start"]] = text
    return document


def totals_only():
    """The sample as the cudaMallocAsync backend would give it."""
    document = sample() | {"call_paths": [], "warnings": ["The cudaMallocAsync backend has totals and no events."]}
    memories = [memory for one in document["lines"] for memory in one["memory"].values()]
    for detail in ("timeline", "footprint", "at_peak_kinds"):
        document["devices"]["cuda:0"].pop(detail, None)
    for record in [*document["devices"].values(), *memories]:
        record.update(dict.fromkeys(record.keys() - {"net", "start", "end"}))
    return document


def out_of_memory():
    place = {"file": "/project/train.py", "function": "make", "lineno": 5, "via": None}
    sizes = {"requested": 2**40, "allocated": 2**23, "reserved": 2**25, "free": 2**30, "unowned": 0}
    error = {"device": "cuda:0", "fatal": True, "count": 1, "holders": [{**place, "bytes": 2**23}], **place, **sizes}
    return sample() | {"ooms": [error]}


def many_lines(functions, length):
    """Each line owns more than the one before."""
    document = sample() | {"functions": [], "lines": [], "call_paths": []}
    for at in range(functions):
        home = {"file": "/project/big.py", "first_line": at * length + 1, "compiled": False}
        source = [f"x{number} = make({number})" for number in range(length)]
        function = {"name": f"f{at}", "source_start": home["first_line"], "source": source, "library": False}
        document["functions"].append(home | function)
        for lineno, text in enumerate(source, start=home["first_line"]):
            memory = dict.fromkeys(("net", "allocated", "peak", "reserved", "at_peak", "live"), lineno) | {"freed": 0}
            line = {"function": f"f{at}", "lineno": lineno, "source": text, "hits": 1, "memory": {"cuda:0": memory}}
            document["lines"].append(home | line)
    document["devices"]["cuda:0"]["peak"] = sum(range(functions * length + 1))
    return document

"""Writes pytorch.txt: what PyTorch gives for each case. Run it from the repository's root after changing a case."""

import math
import os
import subprocess
import warnings

import torch

warnings.simplefilter("ignore")
HOMES = {"method": torch.Tensor, "functional": torch.nn.functional, "function": torch, "linalg": torch.linalg}


def arange(*numbers):
    first, last, step = (1, numbers[0], 1) if len(numbers) == 1 else numbers
    return first + step * torch.arange(math.floor((last - first) / step) + 1)


def tensordot(a, b, dims=None):
    return torch.tensordot(a, b, [[d - (d > 0) for d in side] for side in dims] if dims else 2)


# Ranges hold both ends, and the entries of a sparse tensor can be read before it is coalesced.
DIFFERENT = {
    "arange": arange,
    "detach_": lambda x: x.clone().detach_(),
    "indices": lambda x: x.coalesce().indices(),
    "tensor_split": lambda x, at, dim=0: x.tensor_split([i - (i > 0) for i in at] if isinstance(at, list) else at, dim),
    "linalg_lstsq": lambda a, b: torch.linalg.lstsq(a, b, driver="gelsd"),
    "tensordot": tensordot,
    "xlog1py": torch.special.xlog1py,
    "values": lambda x: x.coalesce().values(),
    "tensor": lambda data, dtype=torch.float32: torch.tensor(data, dtype=dtype),
}

# Their int64 results are positions, which count from 1.
GIVE_POSITIONS = "argmax argmin argsort max min indices _indices tril_indices triu_indices".split()
GIVE_POSITIONS += [f"{kind}max_pool{axes}d" for kind in ("", "adaptive_") for axes in (1, 2, 3)]
GIVE_VALUES_AND_POSITIONS = "sort topk cummax cummin kthvalue mode median nanmedian unique unique_consecutive".split()
GIVE_ONLY_POSITIONS = "nonzero argwhere searchsorted bucketize".split()


def text(word):
    return getattr(torch, word) if isinstance(getattr(torch, word, None), torch.dtype) else word


def run(name, home, call, real):
    def tensor(kind, shape, elements):
        dtype = {"int64": torch.int64, "index": torch.int64, "bool": torch.bool}.get(kind, real)
        made = torch.tensor(elements, dtype=dtype).reshape(shape)
        if kind == "sparse":
            return torch.sparse_coo_tensor((torch.arange(1, shape[0] + 1) % 2)[None], made, (2, shape[1]))
        return made - 1 if kind == "index" else made

    function = DIFFERENT.get(name) or getattr(HOMES[home], name.removeprefix("linalg_").removeprefix("F."))
    result = eval(call, {"function": function, "tensor": tensor, "text": text, "nan": math.nan, "inf": math.inf})
    if name in GIVE_ONLY_POSITIONS:
        return [part + 1 for part in result] if isinstance(result, tuple) else result + 1
    if name in GIVE_VALUES_AND_POSITIONS + GIVE_POSITIONS and isinstance(result, tuple):
        return [result[0], result[1] + 1, *result[2:]]
    return result + 1 if name in GIVE_POSITIONS and result.dtype == torch.int64 else result


def digest(result, single):
    """The dtype from float32 inputs and the shape, then two weighted sums, or the elements if some are not finite."""
    if isinstance(result, (list, tuple)):
        return [word for pair in zip(result, single) for word in digest(*pair)]
    if not isinstance(result, torch.Tensor):
        return [str(result).lower()]
    elements = result.to_dense().double().flatten().tolist()
    if all(map(math.isfinite, elements)):
        elements = [sum(x * math.cos(i * step) for i, x in enumerate(elements, 1)) for step in (0.7, 2.3) if elements]
    shape = ",".join(map(str, result.shape))
    return [f"{str(single.dtype)[6:]}[{shape}]"] + [f"{x:.11g}" for x in elements]


environment = dict(os.environ, LUA_PATH="./?.lua;./?/init.lua;;")
exported = subprocess.check_output(["build/ddp-lua", "spec/ops/table/export.lua"], text=True, env=environment)
with open("spec/ops/table/pytorch.txt", "w") as fixture:
    print(f"# Made by make_fixture.py with PyTorch {torch.__version__}. Name, case, N: digest.", file=fixture)
    previous = None
    for line in exported.splitlines():
        key, home, call = line.split("\t")
        name, _, size = key.split()
        if size == "0" and call == previous:
            continue
        previous = call
        try:
            words = digest(run(name, home, call, torch.float64), run(name, home, call, torch.float32))
        except (RuntimeError, IndexError, ValueError) as error:
            print(key, "raises:", str(error).splitlines()[0])
            words = ["raises"]
        print(f"{key}:", *words, file=fixture)

"""Writing trees that Python holds."""

import splashdown

from .inputs import FORMATS, one_thread_torch, tree_of
from .row import NO_SYNC, THREE_SIZES, Case, Race, row, same


@row("save-orbax", "Orbax", "orbax", sizes=THREE_SIZES)
@row("save-msgpack", "Flax", "msgpack", sizes=THREE_SIZES, does_less=NO_SYNC)
@row("save-npz", "NumPy", "npz", sizes=THREE_SIZES, does_less=NO_SYNC)
@row("save-safetensors", "safetensors", "safetensors", sizes=THREE_SIZES, does_less=NO_SYNC)
def save(case: Case, kind: str) -> Race:
    tree = tree_of(case)
    ours, theirs = (case.outputs / f"{side}.{kind}" for side in ("ours", "theirs"))
    return Race(
        lambda: splashdown.save(ours, tree),
        lambda: FORMATS[kind].write(theirs, tree),
        lambda *_: same(tree, FORMATS[kind].read(ours)),
    )


@row("save-tensors", "safetensors", sizes=THREE_SIZES, does_less=NO_SYNC)
def save_tensors(case: Case) -> Race:
    torch = one_thread_torch()
    from safetensors.torch import load_file, save_file

    tensors = {name: torch.from_numpy(leaf) for name, leaf in tree_of(case).items()}
    ours, theirs = (case.outputs / f"{side}.safetensors" for side in ("ours", "theirs"))
    return Race(
        lambda: splashdown.save(ours, tensors),
        lambda: save_file(tensors, theirs),
        lambda *_: same(tensors, load_file(ours)),
    )


@row("save-transposed", "torch and safetensors", does_less=NO_SYNC)
def save_transposed(case: Case) -> Race:
    torch = one_thread_torch()
    from safetensors.torch import load_file, save_file

    views = {name: torch.from_numpy(leaf).T for name, leaf in tree_of(case).items()}
    ours, theirs = (case.outputs / f"{side}.safetensors" for side in ("ours", "theirs"))
    return Race(
        lambda: splashdown.save(ours, views),
        lambda: save_file({name: view.contiguous() for name, view in views.items()}, theirs),
        lambda *_: same(views, load_file(ours)),
    )

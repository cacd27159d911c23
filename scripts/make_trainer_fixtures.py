"""Has Pax or Levanter itself save a tiny train state into `fixtures/trainers/`.

Each needs an environment of its own:

    pax:       Python 3.10, paxml==1.4.0 jaxlib==0.4.26 'ml-dtypes<0.5' 'scipy<1.13'
    levanter:  Python 3.12, marin-levanter (0.2.227)

    NO_GCE_CHECK=true TPU_SKIP_MDS_QUERY=1 JAX_PLATFORMS=cpu python scripts/make_trainer_fixtures.py pax
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

FOLDER = Path(__file__).resolve().parent.parent / "fixtures/trainers"
WEIGHT = np.arange(24, dtype=np.float32).reshape(3, 8)


def pax() -> None:
    from paxml import checkpoints, train_states
    from praxis.py_utils import NestedMap

    def variables(w: object, b: object) -> dict[str, object]:
        return {"params": NestedMap(lm=NestedMap(w=w, b=b))}

    state = train_states.TrainState(
        step=np.uint32(7),
        mdl_vars=variables(WEIGHT, jnp.ones(8, jnp.bfloat16)),
        opt_states=[{"count": np.int32(7), "m": variables(WEIGHT * 2, optax.MaskedNode())}],
    )
    everywhere = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec())
    state = jax.tree.map(lambda it: jax.device_put(it, everywhere), state)
    kinds = checkpoints.CheckpointType
    for name, kind in {"gda": kinds.GDA, "ocdbt": kinds.GDA, "flax": kinds.FLAX}.items():
        (FOLDER / f"pax-{name}").mkdir(parents=True)
        checkpoints.save_checkpoint(
            state,
            FOLDER / f"pax-{name}",
            checkpoint_type=kind,
            state_specs=jax.tree.map(lambda _: PartitionSpec(), state),
            train_state_unpadded_shape_dtype_struct=jax.eval_shape(lambda: state),
            tensorstore_use_ocdbt=name == "ocdbt",
        ).wait_until_finished()


def levanter() -> None:
    import haliax
    from levanter.checkpoint import save_checkpoint

    model = {"w": haliax.named(jnp.asarray(WEIGHT), ("a", "b")), "b": jnp.ones(8, jnp.bfloat16)}
    state = {"step": 7, "model": model, "opt_state": optax.adam(0.1).init(model)}
    with jax.set_mesh(Mesh(np.array(jax.devices()), ("data",))):
        save_checkpoint(state, 7, FOLDER / "levanter/step-7", is_temporary=False)


{"pax": pax, "levanter": levanter}[sys.argv[1]]()

"""What a bootstrap draws anew besides the rows."""

import numpy as np

from ulr_jax.fitting import Task, completed, imputations_of
from ulr_jax.tracing import AnyArray


def redrawn(task: Task, seed: AnyArray) -> Task:
    """The task of the draw with this two-word seed.

    Of imputations that used the label it takes one, so that the draws vary both within and between
    them.
    """
    if count := imputations_of(task):
        task = completed(task, (seed[0] ^ seed[1]) % np.uint32(count))
    return task

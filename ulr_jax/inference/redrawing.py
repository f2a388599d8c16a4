"""What a bootstrap draws anew besides the rows."""

import dataclasses

import numpy as np

from ulr_jax.fitting import Task, completed, imputations_of
from ulr_jax.measurement.readings import Readings
from ulr_jax.population.instruments import outside
from ulr_jax.tracing import AnyArray


def redrawn(task: Task, seed: AnyArray, sampled: AnyArray) -> Task:
    """The task of the draw with this two-word seed. `sampled` is as in `Design`.

    Of imputations that used the label it takes one, so that the draws vary both within and between
    them. Outside evidence on the errors varies as another such study would.
    """
    if count := imputations_of(task):
        task = completed(task, (seed[0] ^ seed[1]) % np.uint32(count))
    if isinstance(task.features, Readings) and task.features.substudies:
        task = dataclasses.replace(task, features=outside.redrawn(task.features, seed, sampled))
    return task

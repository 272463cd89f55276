"""Runs a job's files through a server, or through a model file on every core."""

import multiprocessing
import os
import pickle
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from itertools import chain, islice

from sartor_client.classifier import Classifier
from sartor_client.inputs import Options
from sartor_client.local import Model
from sartor_client.results import Predictions
from sartor_core.cpus import bounded_map, follow_parent, usable_cpus
from sartor_core.errors import ServerFault

Batch = list[str | bytes]

_ALONE = 2.0  # seconds; a job that is done by then is not worth starting processes for
_model: Model  # in a worker


def answers_for(
    classifier: Classifier, batches: Iterator[Batch], options: Options
) -> Iterator[Predictions]:
    # Threads use every core for a costly model. Converting small files mostly holds the GIL.
    if not isinstance(classifier, Model) or classifier.is_costly or usable_cpus() < 2:
        yield from classifier.stream(batches, **options)
        return
    until = time.monotonic() + _ALONE
    while time.monotonic() < until and (batch := next(batches, None)):
        yield classifier.classify_batch(batch, **options)
    if rest := list(islice(batches, 1)):
        yield from _in_processes(classifier, chain(rest, batches), options)


def _in_processes(
    model: Model, batches: Iterator[Batch], options: Options
) -> Iterator[Predictions]:
    count, context = usable_cpus(), multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(count, context, _start, (pickle.dumps(model),))
    try:
        yield from bounded_map(pool, partial(_classify, options), batches, ahead=4 * count)
    except BrokenProcessPool as error:
        raise ServerFault("a worker process was killed, perhaps for want of memory") from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(pickled: bytes) -> None:
    global _model
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    follow_parent()
    os.environ["OMP_NUM_THREADS"] = "1"
    _model = pickle.loads(pickled)


def _classify(options: Options, batch: Batch) -> Predictions:
    return _model.classify_batch(batch, **options)

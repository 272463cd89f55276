"""docker-compose.yml with three servers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.containers.processes import wait_for
from tests.containers.stack import Stack

pytestmark = [pytest.mark.containers, pytest.mark.timeout(3600)]


def test_the_client_spreads_over_all_three(stack: Stack) -> None:
    stack.compose("up", "--detach", "--scale", "server=3")
    assert stack.engine.docker("wait", *stack.containers("client")) == "0"
    shares = [stack.images_served(server) for server in stack.containers("server")]
    print(f"\nImages by replica: {shares}")
    assert len(shares) == 3
    assert all(shares)
    assert sum(shares) >= 10_000


@pytest.mark.parametrize(("ending", "exit_status"), [("stop", "0"), ("kill", "137")])
def test_losing_one_leaves_the_result_unchanged(
    stack: Stack, ending: str, exit_status: str
) -> None:
    victim, *_ = stack.serve(replicas=3)
    undisturbed = stack.evaluate()
    served = stack.images_served(victim)
    with ThreadPoolExecutor() as pool:
        evaluation = pool.submit(stack.evaluate, "--batch-size", 1)  # slow enough to interrupt
        wait_for(lambda: stack.images_served(victim) > served)
        stack.engine.docker(ending, victim)
        result = evaluation.result()
    print(f"\n{ending}: {result['correct']} correct, {result['resent_batches']} batches resent")
    assert stack.engine.docker("wait", victim) == exit_status
    assert result["resent_batches"] > 0, "the replica had no batch in flight"
    assert result["confusion"] == undisturbed["confusion"]
